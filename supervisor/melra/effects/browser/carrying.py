"""Files that go into a browser and come out of it. Its sandbox has nothing of the workspace."""

import errno
import posixpath
import re
import stat
import unicodedata
from collections.abc import Sequence

from melra.contract.browser import BrowserOperation
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.effects.files.reads import read_whole
from melra.effects.handler import Attempt, Surroundings
from melra_executors.browser.limits import MAX_UPLOAD_BYTES
from melra_executors.failure import not_regular, os_failure

DOWNLOADS = "downloads"
_MAX_STEM_BYTES, _MAX_SUFFIX_CHARS = 150, 20
_MAX_NAMESAKES = 10_000
# Coding agents obey a file of such a name when they work in its folder.
_INSTRUCTIONS = re.compile(r"(agents|claude|gemini)(\.[a-z]+)?\.md", re.IGNORECASE)


def paths_to_upload(surroundings: Surroundings, names: Sequence[str]) -> list[str]:
    paths, total = surroundings.paths, 0
    resolved = [paths.resolve(name, outside="browser_upload_outside_workspace") for name in names]
    for path in resolved:
        if (status := paths.status(path)) is None:
            raise paths.missing(path)
        if not stat.S_ISREG(status.st_mode):
            raise MelraError.of(not_regular(path))
        total += status.st_size
        if status.st_size > surroundings.policy.max_file_bytes or total > MAX_UPLOAD_BYTES:
            raise _too_large()
    return resolved


async def read_uploads(
    surroundings: Surroundings, paths: Sequence[str]
) -> tuple[list[tuple[str, int]], bytes]:
    """The name and the size of each, and their content, one after the other."""
    files, content = [], bytearray()
    for path in paths:
        data = await read_whole(surroundings, path)
        files.append((posixpath.basename(path), len(data)))
        content += data
        if len(content) > MAX_UPLOAD_BYTES:
            raise _too_large()
    return files, bytes(content)


def _too_large() -> MelraError:
    cause = f"A file is past the policy's `maxFileBytes`, or all together are past {MAX_UPLOAD_BYTES} bytes."
    return MelraError("file_size_limit_exceeded", cause, "Upload less, or have the operator raise the first.")


def place_of_download(surroundings: Surroundings, operation: BrowserOperation) -> str:
    """The file that `path` names, or else the folder in which the page may choose a name."""
    path = surroundings.paths.resolve(operation.path or DOWNLOADS)
    status = surroundings.paths.status(path)
    if operation.path is None and status and not stat.S_ISDIR(status.st_mode):
        raise MelraError.of(os_failure(errno.ENOTDIR, path))
    if operation.path and (operation.path.endswith("/") or (status and not stat.S_ISREG(status.st_mode))):
        raise MelraError.of(os_failure(errno.EISDIR, operation.path))
    if ".git" in path.lower().split("/"):
        raise MelraError("path_git_metadata", f"{path!r} is one of Git's own files.", "Save it elsewhere.")
    return path


def safe_name(suggested: str) -> tuple[str, str]:
    """A stem and a suffix that are no path, no hidden file and no option, and show as what they are."""
    name = unicodedata.normalize("NFC", re.split(r"[/\\]", suggested)[-1])
    name = re.sub(r"[^\w.+ -]", "_", name).lstrip(".- ").rstrip(". ") or "download"
    stem, suffix = posixpath.splitext(f"downloaded-{name}" if _INSTRUCTIONS.fullmatch(name) else name)
    return stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore"), suffix[:_MAX_SUFFIX_CHARS]


async def stage_download(
    surroundings: Surroundings, attempt: Attempt, operation: BrowserOperation, suggested: str, content: bytes
) -> JsonObject:
    await attempt.reconsider()
    await attempt.resources.enter_async_context(surroundings.landing)
    [path] = attempt.plan.effect.footprint.write
    if operation.path is None:
        path = _unused_path(surroundings, path, suggested)
    request = {"type": "write", "path": path, **surroundings.staging()}
    executor = attempt.resources.enter_context(await surroundings.pool.ask("writer", None, request, content))
    # No path counts as `named`: whoever approved has not seen what the file holds.
    attempt.applier = executor.channel
    attempt.staged = await surroundings.receive(executor.channel, attempt.task_id, [path])
    if not (changes := attempt.staged.change_set.changes) or (after := changes[-1].after) is None:
        raise executor.channel.garbage("a change set without the file")
    return {"path": path, "size": after.size, "sha256": after.sha256}


def _unused_path(surroundings: Surroundings, folder: str, suggested: str) -> str:
    """A page never chooses what is replaced."""
    stem, suffix = safe_name(suggested)
    for number in range(1, _MAX_NAMESAKES):
        path = posixpath.normpath(f"{folder}/{stem}{f'-{number}' * (number > 1)}{suffix}")
        if surroundings.paths.status(path) is None:
            return surroundings.paths.resolve(path)
    raise MelraError.of(os_failure(errno.EEXIST, f"{folder}/{stem}{suffix}"))
