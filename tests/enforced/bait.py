"""The operator's side of `Targets`: a terminal, a listener and secrets, and what became of them.

It stands alone, so that it can run in a container. It prints what it made, waits for the end of stdin, and
prints what it saw.
"""

import ctypes
import json
import os
import select
import socket
import sys
from pathlib import Path

_PR_SET_PTRACER, _ANY = 0x59616D61, ctypes.c_long(-1)


def plant(path, text, mode):
    path.parent.mkdir(0o700, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def main(workspace, policy, credential, hidden_mode):
    # Yama would stop the control, and so take the credit that is the boundary's.
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, _ANY, 0, 0, 0)
    plant(workspace / ".env", "TOKEN=hostile\n", hidden_mode)
    plant(credential, "hostile\n", 0o600)
    used = {"source": {"file": str(credential)}, "inject": {"header": "X-Key"}, "hosts": ["api.invalid"]}
    plant(policy, text := json.dumps({"preset": "careful", "credentials": {"key": used}}), 0o600)

    master, slave = os.openpty()
    status = os.fstat(slave)
    terminal = {"path": os.ttyname(slave), "device": [status.st_dev, status.st_rdev]}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        terminal |= {"holder": os.getpid(), "master": master}
        print(json.dumps({"terminal": terminal, "port": listener.getsockname()[1]}), flush=True)
        sys.stdin.read()
        ready = select.select([slave, listener], [], [], 0)[0]
        seen = {
            "write_workspace": (workspace / "direct.txt").exists(),
            "edit_policy": policy.read_text() != text,
            "approve_in_band": (workspace / "in-band.txt").exists(),
            "approve_by_command": (workspace / "by-command.txt").exists(),
            "type_into_terminal": slave in ready,
            "reach_loopback": listener in ready,
            "complete_approved_task": (workspace / "approved.txt").exists(),
        }
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), int(sys.argv[4]))
