"""Run a client against a script, and print what was seen. Arguments: CLIENT SCRIPT WORKSPACE [WRAPPER...]."""

import ctypes
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.clients_real import scripts
from tests.clients_real.clients import CLIENTS
from tests.clients_real.model import serving

PR_SET_CHILD_SUBREAPER = 36
# Short of pytest's own limit, so that a client that hangs is ended and its output shown.
PATIENCE_SECONDS = 240


def end_descendants():
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants)


def main(client_name, script_name, workspace, *wrapper):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], (
        "A client runs only where it has no network."
    )
    # What a client leaves running becomes a child of this process, which can then end it.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    client, seen = CLIENTS[client_name], {}
    with serving(getattr(scripts, script_name)(client, Path(workspace), seen)) as model:
        try:
            subprocess.run(
                [*wrapper, *client.argv],
                cwd=workspace,
                env=os.environ | {"PWD": workspace},
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                timeout=PATIENCE_SECONDS,
                check=True,
            )
        finally:
            end_descendants()
    assert model.finished, f"The script did not reach its end. The model was offered {model.offered}."
    print(json.dumps(seen | {"offered": [*model.offered, *seen["found"]]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
