"""Look at the workspace through a second executor, which can write nothing."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.evidence import (
    EvidenceItem,
    FileAbsent,
    FileContains,
    FileExists,
    FileHash,
    FilePredicate,
)
from melra.contract.wire import Sha256, Wire
from melra.sandbox.channel import ExecutorFault
from melra.sandbox.pool import Pool
from melra.workspace.paths import Paths
from melra_executors.changes import Change, parent

_TRIES = 3
_Text = Annotated[str, Field(max_length=40_000)]


class _Seen(Wire):
    kind: Literal["file", "directory", "symlink", "other"] | None = None
    sha256: Sha256 | None = None
    contains: bool | None = None
    unreadable: _Text | None = None


class _Observation(Wire):
    seen: list[_Seen]
    astray: Annotated[list[_Text], Field(max_length=10)]


class Verifier:
    def __init__(self, pool: Pool, paths: Paths) -> None:
        self._pool = pool
        self._paths = paths

    def probe_for(self, predicate: FilePredicate) -> JsonObject:
        """Raises if the predicate names a path that no verifier may look at."""
        path = self._paths.resolve(
            predicate.path,
            # A link to nothing is not absent.
            follow_last=not isinstance(predicate, FileAbsent),
            outside="verification_path_outside_workspace",
        )
        text = predicate.text if isinstance(predicate, FileContains) else None
        return {"path": path, "hash": isinstance(predicate, FileHash), "text": text}

    async def check(
        self, predicates: Sequence[FilePredicate], changes: Sequence[Change] = ()
    ) -> tuple[list[EvidenceItem], EvidenceItem | None]:
        """An item for each predicate, and one that says whether the changes are really there."""
        probes: list[JsonObject | MelraError] = []
        for predicate in predicates:
            try:
                probes.append(self.probe_for(predicate))
            except MelraError as refusal:
                probes.append(refusal)
        askable = [probe for probe in probes if isinstance(probe, dict)]
        try:
            observation = await self._observe(askable, changes)
        except MelraError as error:
            observation = _Observation(seen=[_Seen(unreadable=str(error))] * len(askable), astray=[])
            landed = _item("changes_applied", None, f"the verifier could not look: {error}")
        else:
            paths = "path is" if len(changes) == 1 else "paths are"
            landed = _item("changes_applied", True, f"{len(changes)} changed {paths} as recorded")
            if observation.astray:
                landed = _item("changes_applied", False, f"not as recorded: {', '.join(observation.astray)}")
        seen = iter(observation.seen)
        items = [
            _judge(predicate, next(seen))
            if isinstance(probe, dict)
            else _item(predicate.type, False, probe.code, predicate.path)
            for predicate, probe in zip(predicates, probes, strict=True)
        ]
        return items, landed if changes else None

    async def _observe(self, probes: list[JsonObject], changes: Sequence[Change]) -> _Observation:
        if not probes and not changes:
            return _Observation(seen=[], astray=[])
        request = {"type": "observe", "probes": probes, "changes": changes}
        place, tries = ("observe", parent(probes[0]["path"] if probes else changes[0].path)), 0
        while True:
            tries += 1
            try:
                with await self._pool.ask("reader", place, request) as executor:
                    observation, _ = await executor.channel.result(_Observation)
                    if len(observation.seen) != len(probes):
                        raise executor.channel.garbage("the wrong number of observations")
                    return observation
            except ExecutorFault:
                if tries == _TRIES:
                    raise


def _judge(predicate: FilePredicate, seen: _Seen) -> EvidenceItem:
    def item(passed: bool | None, summary: str) -> EvidenceItem:
        return _item(predicate.type, passed, summary, predicate.path, seen.sha256)

    if seen.unreadable:
        return item(None, seen.unreadable)
    presence = "workspace path exists" if seen.kind else "workspace path is absent"
    if isinstance(predicate, FileAbsent):
        return item(seen.kind is None, presence)
    if isinstance(predicate, FileExists) or seen.kind is None:
        return item(seen.kind is not None, presence)
    if seen.kind != "file":
        return item(False, "workspace path is not a regular file")
    if isinstance(predicate, FileHash):
        matches = seen.sha256 == predicate.sha256.lower()
        return item(matches, "file hash matches" if matches else "file hash differs")
    return item(bool(seen.contains), "file contains the text" if seen.contains else "file lacks the text")


def _item(
    kind: str, passed: bool | None, summary: str, source: str | None = None, digest: str | None = None
) -> EvidenceItem:
    """`passed` is None when the verifier could not tell."""
    return EvidenceItem(
        type=kind,
        passed=bool(passed),
        summary=summary,
        strength="state",
        inconclusive=True if passed is None else None,
        source=source,
        digest=digest,
    )
