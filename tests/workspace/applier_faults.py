"""Runs first in an executor's sandbox, and makes the applier meet the fault that its order names."""

import os
import signal

from melra_executors import drafts, linux, pipe

steps_left = None
receive = pipe.Pipe.receive


def counted(call, changes_something=lambda *_: True):
    def step(*arguments, **keywords):
        global steps_left
        if steps_left is not None and changes_something(*arguments):
            if steps_left == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            steps_left -= 1
        return call(*arguments, **keywords)

    return step


def write_in_place(self, fd, path, old, after):
    """As for a file of another group, which only root could set up."""
    self._in_place[path] = after


def edit_after_drafting(path):
    draft = drafts.Drafts.receive

    def draft_then_edit(self, *arguments):
        draft(self, *arguments)
        with open(
            os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644, dir_fd=self._tree.root), "w"
        ) as file:
            file.write("theirs")

    return draft_then_edit


def receive_faults(self):
    global steps_left
    message, blob = receive(self)
    # A fork may be asked to write again, and one order's fault is not the next one's.
    steps_left = None if message["type"] == "write" else message.get("dieAtStep", steps_left)
    if message.get("inPlace"):
        drafts.Drafts._inherit = write_in_place
    if message.get("edit"):
        drafts.Drafts.receive = edit_after_drafting(message["edit"])
    return message, blob


pipe.Pipe.receive = receive_faults
for name in ("open", "write", "fsync", "fchmod", "utime", "mkdir", "symlink", "rename", "unlink", "rmdir"):
    setattr(os, name, counted(getattr(os, name)))
linux.rename = counted(linux.rename)
linux.open_beneath = counted(linux.open_beneath, lambda root, path, flags: flags & os.O_TRUNC)
