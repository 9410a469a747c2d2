"""Put Chromium in a Landlock domain of its own, from which it reaches neither the executor nor the driver.

Chromium's own sandbox needs user namespaces, which no sandbox of MELRA's allows. This takes its place.
"""

from __future__ import annotations

import os
import resource
import sys

from melra_executors import landlock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from melra_executors.pipe import Message

# Chromium cannot write here.
OURS = "/var/tmp"


def write_launcher(setup: Message) -> str:
    """The program that Playwright is to take for the browser."""
    writable = [folder for folder in (*setup["writable"], setup["profile"]) if folder not in (None, OURS)]
    arguments = (setup["program"], setup["landlock"], writable, setup["limits"]["fileBytes"])
    path = f"{OURS}/chromium"
    with open(path, "x") as file:
        file.write(f"#!{sys.executable} -ISB\nimport sys\nsys.path.insert(0, {sys.path[0]!a})\n")
        file.write(f"from {__name__} import become\nbecome{arguments!a}\n")
    os.chmod(path, 0o500)
    return path


def become(program: str, abi: int, writable: list[str], file_bytes: int) -> NoReturn:
    rules = [(os.open(folder, os.O_PATH), landlock.WRITE) for folder in writable]
    landlock.restrict(abi, [*rules, (os.open("/", os.O_PATH), landlock.EXECUTE | landlock.READ)])
    if (hard := resource.getrlimit(resource.RLIMIT_FSIZE)[1]) == resource.RLIM_INFINITY or file_bytes < hard:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    os.execve(program, [program, *sys.argv[1:]], {"HOME": os.environ["HOME"], "LANG": "C.UTF-8"})
