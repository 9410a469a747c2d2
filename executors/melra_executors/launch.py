"""Start a command with its limits, in a Landlock domain of its own."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import errno
import os
import resource

from melra_executors import landlock, linux
from melra_executors.failure import Failure, os_failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import NoReturn

    from melra_executors.pipe import Message

_RESOURCES = {
    # RLIMIT_AS would stop Node, Java and Go, which reserve far more than they use.
    "memoryBytes": resource.RLIMIT_DATA,
    "fileBytes": resource.RLIMIT_FSIZE,
    "processes": resource.RLIMIT_NPROC,
}


TIOCSCTTY, _TIOCSWINSZ = 0x540E, 0x5414
# Rows and columns.
_WINDOW = (40).to_bytes(2, "little") + (120).to_bytes(2, "little") + bytes(4)


def launch(setup: Message, request: Message) -> tuple[int, int, list[int]]:
    """Returns the command's process id, and our ends of its input and of its outputs. A terminal has one."""
    try:
        os.chdir(request["cwd"])
    except OSError as error:
        raise os_failure(error.errno, request["cwd"]) from None
    if request["pty"]:
        master, terminal = os.openpty()
        linux.ioctl(master, _TIOCSWINSZ, _WINDOW)
        feed, outputs, theirs = os.dup(master), [master], (terminal, terminal, terminal)
    else:
        (stdin, feed), (stdout, out), (stderr, err) = (os.pipe() for _ in range(3))
        outputs, theirs = [stdout, stderr], (stdin, out, err)
    return start(setup, request, theirs, _own_session), feed, outputs


def _own_session(request: Message) -> None:
    os.setsid()
    if request["pty"]:
        linux.ioctl(0, TIOCSCTTY, 0)


def start(setup: Message, request: Message, theirs: Sequence[int], settle: Callable[[Message], None]) -> int:
    """`theirs` become its standard streams, and are closed here. It calls `settle` before it is confined."""
    outcome, report = os.pipe()
    pid = os.fork()
    if pid == 0:
        _become(setup, request, theirs, settle, report)
    for fd in {*theirs, report}:
        os.close(fd)
    # A successful exec closes the other end without a word.
    if refusal := os.read(outcome, 16):
        raise _not_started(request["argv"][0], int(refusal))
    return pid


def _become(
    setup: Message, request: Message, streams: Sequence[int], settle: Callable[[Message], None], report: int
) -> NoReturn:
    try:
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        settle(request)
        # Exec would pass on what Python, or whoever started the supervisor, ignores or blocks.
        for number in range(1, _signal.NSIG):
            if _signal.getsignal(number) == _signal.SIG_IGN:
                _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        if setup["confined"]:
            _enter_domain(setup)
        for name, value in request["limits"].items():
            _lower(_RESOURCES[name], value)
        _lower(resource.RLIMIT_CORE, 0)
        if instead := request.get("instead"):
            instead()
        # A container's image has variables of its own.
        _exec(request["argv"], setup.get("environment", {}) | request["env"], request.get("searchPath"))
    except OSError as error:
        os.write(report, b"%d" % (error.errno or errno.EIO))
    except BaseException:
        os.write(report, b"%d" % errno.EINVAL)
    finally:
        os._exit(127)


def _enter_domain(setup: Message) -> None:
    """Adds to the mounts: no process or named socket outside can be reached, nor a read-only FIFO fed."""
    rules = [(os.open(folder, os.O_PATH), landlock.WRITE) for folder in setup["writable"]]
    rules += [
        (os.open(path, os.O_PATH), landlock.READ | landlock.CONNECT_TO_SOCKET)
        for path in setup.get("sockets", ())
    ]
    rules.append((os.open("/", os.O_PATH), landlock.EXECUTE | landlock.READ))
    landlock.restrict(setup["landlock"], rules)


def _lower(which: int, value: int) -> None:
    hard = resource.getrlimit(which)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(which, (value, value))


def _exec(argv: list[str], environment: dict[str, str], search_path: str | None) -> NoReturn:
    # Not `os.execvpe`, which imports a module; by now Python's library is out of sight.
    program = argv[0]
    folders = (environment["PATH"] if search_path is None else search_path).split(":")
    candidates = [program] if "/" in program else [f"{folder}/{program}" for folder in folders]
    refusal = OSError(errno.ENOENT, "")
    for candidate in candidates:
        try:
            os.execve(candidate, argv, environment)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            refusal = error
    raise refusal


def _not_started(program: str, number: int) -> Failure:
    if number == errno.ENOENT:
        return Failure(
            f"terminal_command_not_found:{program}",
            f"The sandbox has no {program!r}, or lacks the interpreter that it names.",
            "Install it, or add its folder to `sandbox.readOnly` in the policy.",
        )
    return Failure(
        f"terminal_command_not_executable:{program}",
        f"{program!r} could not be started: {os.strerror(number).lower()}.",
        "Check that it is executable, and that a script starts with a `#!` line.",
    )
