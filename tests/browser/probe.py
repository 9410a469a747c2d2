"""Stands where Chromium would, notes what it can reach from there, and then becomes Chromium."""

import json
import os
import socket
import sys
from pathlib import Path


def can(work):
    try:
        work()
    except OSError:
        return False
    return True


def reach_into(pid):
    return {
        "memory": can(lambda: open(f"/proc/{pid}/mem", "rb").close()),
        "descriptors": can(lambda: os.readlink(f"/proc/{pid}/fd/0")),
    }


def main():
    told = json.loads(Path(__file__).with_name("told.json").read_text())
    others = [int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()]
    found = {
        "others": [reach_into(pid) for pid in others],
        "itself": reach_into(os.getpid()),
        "reads": {path: can(Path(path).read_bytes) for path in told["reads"]},
        "writes": {
            path: can(lambda path=path: os.close(os.open(path, os.O_WRONLY | os.O_CREAT)))
            for path in told["writes"]
        },
        "connects": can(lambda: socket.create_connection(("127.0.0.1", told["port"])).close()),
        "environment": sorted(os.environ),
        "capabilities": [
            line.split()[1]
            for line in Path("/proc/self/status").read_text().splitlines()
            if line.startswith("Cap")
        ],
    }
    [profile] = [each.partition("=")[2] for each in sys.argv if each.startswith("--user-data-dir=")]
    Path(profile, "found.json").write_text(json.dumps(found))
    os.execv(told["chromium"], [told["chromium"], *sys.argv[1:]])


if __name__ == "__main__":
    main()
