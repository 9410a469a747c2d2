"""Look at a folder tree, and at what a task did to it."""

import hashlib
import os
import stat
import subprocess
from contextlib import contextmanager

from tests.support.site import SYSTEM_PATH, python

GIT_ENVIRONMENT = {"PATH": SYSTEM_PATH, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
GIT_AUTHOR = ("-c", "user.name=Ana", "-c", "user.email=ana@example.org")


def sha256(content):
    return hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


def snapshot(root, *, times=False):
    """Each path below `root` with its type, mode and content, and with `times` the mtime of files too."""
    found = {}

    def visit(folder):
        for path in folder.iterdir():
            status = path.lstat()
            name, state = str(path.relative_to(root)), [stat.filemode(status.st_mode)]
            if stat.S_ISLNK(status.st_mode):
                state.append(os.readlink(path))
            elif stat.S_ISREG(status.st_mode):
                with _opened_up(path, 0o400):
                    state.append(path.read_bytes())
            elif stat.S_ISDIR(status.st_mode):
                with _opened_up(path, 0o500):
                    visit(path)
            if times and len(state) > 1:
                state.append(status.st_mtime_ns)
            found[name] = tuple(state)

    visit(root)
    return found


@contextmanager
def _opened_up(path, bits):
    mode = mode_of(path)
    if mode & bits == bits:
        yield
        return
    path.chmod(mode | bits)
    try:
        yield
    finally:
        path.chmod(mode)


def sh(folder, script):
    """Run a script directly, with no sandbox."""
    subprocess.run(["/bin/sh", "-ec", script], cwd=folder, env=GIT_ENVIRONMENT, check=True)


def git(folder, *arguments, stdin=b"", check=True):
    argv = ["git", *GIT_AUTHOR, *arguments]
    return subprocess.run(
        argv, cwd=folder, env=GIT_ENVIRONMENT, input=stdin, capture_output=True, check=check
    )


def script(text, **fields):
    """A command that stops at its first error, so that a test cannot pass on half of it."""
    return python("import os, sys; os.execv('/bin/sh', ['sh', '-ec', sys.argv[1]])", text, **fields)


def before_each_call(monkeypatch, owner, name, edit):
    """Puts an outside edit at an exact point of a task: just before the async `owner.name`."""
    original = getattr(owner, name)

    async def edit_first(*arguments):
        edit()
        return await original(*arguments)

    monkeypatch.setattr(owner, name, edit_first)


def kinds(done):
    return {change["path"]: change["kind"] for change in done["receipt"]["changes"]}


def error_of(done, status="failed"):
    """The code of a task that did not succeed, which must come with a cause and a fix."""
    task = done.get("task", done)
    assert task["status"] == status, task
    assert task["advice"]["cause"] and task["advice"]["fix"]
    return task["policyDecision"]["reason"] if status == "policy_blocked" else task["error"]


def refusal_of(task):
    return error_of(task, "policy_blocked")


def held_paths(done):
    task = done["task"]
    assert task["status"] == "awaiting_approval", task
    assert task["hold"]["reason"] == "protected_path_changed"
    return task["hold"]["paths"]
