"""An error of the operating system becomes a refusal, whatever it names."""

import os
import socket

import pytest

from melra_executors.pipe import Pipe, SupervisorGone


@pytest.mark.parametrize("by_descriptor", [False, True])
def test_an_error_about_a_path_or_a_descriptor_is_a_refusal(tmp_path, by_descriptor):
    (path := tmp_path / "file").touch()
    ours, theirs = socket.socketpair()
    with ours, theirs, open(path) as file:
        supervisor = Pipe(ours.fileno())
        supervisor.send({"type": "list"})
        ours.shutdown(socket.SHUT_WR)
        with pytest.raises(SupervisorGone):
            Pipe(theirs.fileno()).answer_each(lambda _: os.listdir(file.fileno() if by_descriptor else path))
        refusal, _ = supervisor.receive()
    assert refusal["code"] == f"ENOTDIR: not a directory, {'.' if by_descriptor else str(path)!r}"
