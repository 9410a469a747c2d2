"""Plan a file effect. Whatever can be known to fail is refused here, before anyone is asked."""

import base64
import errno
import hashlib
import stat
from collections.abc import Callable, Sequence

from melra.contract.effect import Effect, Footprint
from melra.contract.errors import MelraError
from melra.contract.evidence import FileAbsent, FileExists, FileHash, Predicate
from melra.contract.operations import FileOperation
from melra.contract.request import Request
from melra.contract.wire import EffectClass, Risk
from melra.effects.handler import Surroundings, refuse_unused_fields, with_default_evidence
from melra.policy.decide import Proposal
from melra.workspace.paths import Paths
from melra_executors.changes import within
from melra_executors.failure import destination_exists, not_regular, os_failure

_READS = ("list", "read", "stat", "hash", "search")
_USERS: dict[str, Sequence[str]] = {
    "edits": ["edit"],
    "expected_sha256": ["write", "edit"],
    **dict.fromkeys(("pattern", "regex", "glob"), ("search",)),
    **dict.fromkeys(("offset", "limit"), ("read",)),
}
_RISKS: dict[EffectClass, Risk] = {"read": "low", "mutate": "medium", "destructive": "high"}


def propose_file(surroundings: Surroundings, request: Request, operation: FileOperation) -> Proposal:
    paths, action = surroundings.paths, operation.action
    destroys = action == "delete" or (action == "move" and operation.overwrite)
    kind: EffectClass = "read" if action in _READS else "destructive" if destroys else "mutate"
    target = paths.as_named(operation.path)
    resolved, obstacle = [], None
    try:
        refuse_unused_fields(operation, _USERS)
        if action == "search" and operation.pattern is None:
            raise MelraError(
                "file_search_requires_pattern", "There is nothing to search for.", "Add `pattern`."
            )
        resolved = _resolve(paths, operation)
        if kind != "read":
            request = with_default_evidence(request, _CHECKS[action](surroundings, operation, *resolved))
    except MelraError as error:
        obstacle = error
    except OSError as error:
        obstacle = _os_error(error.errno, operation.path)
    footprint = Footprint(read=resolved) if kind == "read" else Footprint(write=resolved)
    effect = Effect(
        capability=f"file.{action}", effect=kind, risk=_RISKS[kind], target=target, footprint=footprint
    )
    return Proposal(request, effect, tuple(resolved) or (target,), obstacle, undoable=True)


def _resolve(paths: Paths, operation: FileOperation) -> list[str]:
    names = [operation.path]
    if operation.action == "move":
        if operation.destination is None:
            raise MelraError(
                "file_move_requires_destination", "The move names no new path.", "Add `destination`."
            )
        names.append(operation.destination)
    # Moving or deleting a link acts on the link, and not on what it points to.
    removes = operation.action in ("move", "delete")
    resolved = [paths.resolve(name, follow_last=not removes) for name in names]
    if "." in resolved and operation.action not in ("list", "search"):
        raise MelraError(
            "path_outside_workspace",
            "The workspace folder itself can only be listed or searched.",
            "Name a path inside it.",
        )
    for path in resolved if removes else ():
        paths.refuse_holder_of_reserved(path)
    return resolved


def content_of(operation: FileOperation) -> bytes:
    if operation.content is None:
        raise MelraError("file_write_requires_content", "The write has nothing to write.", "Add `content`.")
    if operation.encoding == "utf8":
        return operation.content.encode()
    # As people send it: wrapped, unpadded, or in the alphabet for URLs.
    packed = "".join(operation.content.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return base64.b64decode(packed + "=" * (-len(packed) % 4), validate=True)
    except ValueError:
        raise MelraError(
            "file_content_not_base64", "`content` is not base64.", "Encode it, or set `encoding` to `utf8`."
        ) from None


def _check_write(surroundings: Surroundings, operation: FileOperation, path: str) -> list[Predicate]:
    content, limit = content_of(operation), surroundings.policy.max_file_bytes
    if len(content) > limit:
        raise MelraError(
            "file_size_limit_exceeded",
            f"The content is {len(content)} bytes, and policy allows {limit}.",
            "The operator can raise `maxFileBytes`.",
        )
    status = surroundings.paths.status(path)
    if operation.path.endswith("/") or (status and stat.S_ISDIR(status.st_mode)):
        raise _os_error(errno.EISDIR, operation.path)
    if status and not stat.S_ISREG(status.st_mode):
        raise MelraError(
            "file_write_requires_regular_file", f"{path!r} is not a regular file.", "Delete it first."
        )
    return [_exists(path), FileHash(type="file_hash", path=path, sha256=hashlib.sha256(content).hexdigest())]


def _check_edit(surroundings: Surroundings, operation: FileOperation, path: str) -> list[Predicate]:
    if operation.edits is None:
        raise MelraError("file_edit_requires_edits", "The edit names no change.", "Add `edits`.")
    if operation.encoding != "utf8" or operation.content:
        name = "content" if operation.content else "encoding"
        raise MelraError(
            f"file_field_unused:{name}",
            f"An edit would ignore `{name}`.",
            "Give `edits` alone, as plain text.",
        )
    status = surroundings.paths.status(path)
    if status is None:
        raise surroundings.paths.missing(path)
    if not stat.S_ISREG(status.st_mode):
        raise MelraError.of(not_regular(path))
    # The new hash is not known yet. The verifier checks the change set, which has it.
    return [_exists(path)]


def _check_mkdir(surroundings: Surroundings, operation: FileOperation, path: str) -> list[Predicate]:
    status = surroundings.paths.status(path)
    if status and not stat.S_ISDIR(status.st_mode):
        raise _os_error(errno.EEXIST, path)
    return [_exists(path)]


def _check_delete(surroundings: Surroundings, operation: FileOperation, path: str) -> list[Predicate]:
    if surroundings.paths.status(path) is None:
        raise surroundings.paths.missing(path)
    if not operation.recursive and surroundings.paths.is_filled_folder(path):
        raise _os_error(errno.ENOTEMPTY, path)
    return [FileAbsent(type="file_absent", path=path)]


def _check_move(
    surroundings: Surroundings, operation: FileOperation, source: str, destination: str
) -> list[Predicate]:
    moved, replaced = surroundings.paths.status(source), surroundings.paths.status(destination)
    if moved is None:
        raise surroundings.paths.missing(source)
    if str(operation.destination).endswith("/") and not replaced and not stat.S_ISDIR(moved.st_mode):
        raise _os_error(errno.ENOTDIR, f"{destination}/")
    if within(destination, source):
        raise MelraError(
            "file_move_into_itself",
            f"{source!r} cannot be moved into or onto itself.",
            "Choose another name.",
        )
    if replaced and (
        not operation.overwrite or stat.S_ISDIR(moved.st_mode) or stat.S_ISDIR(replaced.st_mode)
    ):
        raise MelraError.of(destination_exists(destination))
    gone = FileAbsent(type="file_absent", path=source)
    # A link may lead nowhere from its new place; the change set itself is verified either way.
    return [gone] if stat.S_ISLNK(moved.st_mode) else [gone, _exists(destination)]


_CHECKS: dict[str, Callable[..., list[Predicate]]] = {
    "write": _check_write,
    "edit": _check_edit,
    "mkdir": _check_mkdir,
    "delete": _check_delete,
    "move": _check_move,
}


def _exists(path: str) -> Predicate:
    return FileExists(type="file_exists", path=path)


def _os_error(number: int | None, path: str) -> MelraError:
    return MelraError.of(os_failure(number, path))
