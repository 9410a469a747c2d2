"""Start a command with its limits, in a Landlock domain of its own."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import errno
import os
import resource

from melra_executors import landlock
from melra_executors.failure import Failure, os_failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from melra_executors.pipe import Message

_RESOURCES = {
    # RLIMIT_AS would stop Node, Java and Go, which reserve far more than they use.
    "memoryBytes": resource.RLIMIT_DATA,
    "fileBytes": resource.RLIMIT_FSIZE,
    "processes": resource.RLIMIT_NPROC,
}


def launch(setup: Message, request: Message) -> tuple[int, int, int]:
    """Returns the command's process id, and the read ends of its stdout and stderr."""
    try:
        os.chdir(request["cwd"])
    except OSError as error:
        raise os_failure(error.errno, request["cwd"]) from None
    (stdin, feed), (stdout, out), (stderr, err), (outcome, report) = (os.pipe() for _ in range(4))
    # The contract keeps input well under a pipe's capacity.
    os.write(feed, request["input"].encode())
    pid = os.fork()
    if pid == 0:
        _become(setup, request, (stdin, out, err), report)
    for fd in (stdin, feed, out, err, report):
        os.close(fd)
    # A successful exec closes the other end without a word.
    if refusal := os.read(outcome, 16):
        raise _not_started(request["argv"][0], int(refusal))
    return pid, stdout, stderr


def _become(setup: Message, request: Message, streams: tuple[int, int, int], report: int) -> NoReturn:
    try:
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        os.setsid()
        # Exec would pass on what Python, or whoever started the supervisor, ignores or blocks.
        for number in range(1, _signal.NSIG):
            if _signal.getsignal(number) == _signal.SIG_IGN:
                _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        if setup["confined"]:
            _enter_domain(setup, request)
        for name, value in request["limits"].items():
            _lower(_RESOURCES[name], value)
        _lower(resource.RLIMIT_CORE, 0)
        _exec(request["argv"], request["env"])
    except OSError as error:
        os.write(report, b"%d" % (error.errno or errno.EIO))
    except BaseException:
        os.write(report, b"%d" % errno.EINVAL)
    finally:
        os._exit(127)


def _enter_domain(setup: Message, request: Message) -> None:
    """Adds to the mounts: no process or named socket outside can be reached, nor a read-only FIFO fed."""
    writable = setup["writable"] + ([] if request["view"] == "readonly" else [setup["workspace"]])
    rules = [(os.open(folder, os.O_PATH), landlock.WRITE) for folder in writable]
    rules.append((os.open("/", os.O_PATH), landlock.EXECUTE | landlock.READ))
    landlock.restrict(setup["landlock"], rules)


def _lower(which: int, value: int) -> None:
    hard = resource.getrlimit(which)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(which, (value, value))


def _exec(argv: list[str], environment: dict[str, str]) -> NoReturn:
    # Not `os.execvpe`, which imports a module; by now Python's library is out of sight.
    program = argv[0]
    candidates = [program] if "/" in program else [f"{d}/{program}" for d in environment["PATH"].split(":")]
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
