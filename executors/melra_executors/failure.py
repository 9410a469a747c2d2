"""An executor's refusal, in the shape of the supervisor's errors."""

from __future__ import annotations

import errno
import os

_OS_FIXES = {
    errno.ENOENT: "Check the path; `list` shows what its folder holds.",
    errno.EACCES: "Check its permissions, and that MELRA runs as the workspace's owner.",
    errno.ENOSPC: "Free some disk space, then ask again.",
    errno.EDQUOT: "Free some of this user's disk quota, then ask again.",
    errno.ENOTEMPTY: "Pass `recursive: true` to delete a folder with what it holds.",
    errno.ENOTDIR: "A part of the path is not a folder. Check the path.",
    errno.EISDIR: "Name a file, not a folder.",
}


class Failure(Exception):
    def __init__(self, code: str, cause: str, fix: str) -> None:
        super().__init__(code)
        self.code = printable(code)
        self.cause = printable(cause)
        self.fix = printable(fix)


def os_failure(number: int | None, path: str) -> Failure:
    if number == errno.ELOOP:
        return Failure(
            "path_changed",
            f"A part of {path!r} became a link after it was planned, and links are not followed.",
            "Plan the request again.",
        )
    number = number or errno.EIO
    reason = os.strerror(number).lower()
    return Failure(
        f"{errno.errorcode.get(number, 'EIO')}: {reason}, {path!r}",
        f"The operating system refused {path!r}: {reason}.",
        _OS_FIXES.get(number, "Look at the path, then ask again."),
    )


def failure_of(error: OSError, otherwise: str = ".") -> Failure:
    """`otherwise` is the path to name if the error names none, or only a descriptor."""
    named = None if isinstance(error.filename, int) else error.filename
    return os_failure(error.errno, os.fsdecode(named or otherwise))


def destination_exists(path: str) -> Failure:
    return Failure(
        "file_destination_exists",
        f"{path!r} already exists, so nothing was moved.",
        "Pass `overwrite: true` to replace one file with another, or choose another name.",
    )


def path_too_long(path: str, limit: str) -> Failure:
    return Failure(
        "path_too_long",
        f"The path that starts {path[:80]!r} is past the limit of {limit}.",
        "Keep names shorter and folders shallower.",
    )


def not_regular(path: str) -> Failure:
    return Failure(
        "file_read_requires_regular_file",
        f"{path!r} is not a regular file.",
        "Use `list` for a folder and `stat` for anything else.",
    )


def printable(name: str) -> str:
    """A name as valid Unicode: bytes that are not UTF-8 are spelt `\\xNN`."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")
