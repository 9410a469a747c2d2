"""Weigh a request's predicates against its result, and against the world."""

from collections.abc import Mapping, Sequence

from melra.contract.canonical import JsonObject
from melra.contract.effect import Checks
from melra.contract.errors import MelraError
from melra.contract.evidence import (
    Custom,
    EvidenceItem,
    ExitCode,
    FileHash,
    FilePredicate,
    HttpResourceMatches,
    PageContains,
    Predicate,
    ResultContains,
    ResultEquals,
    ResultPredicate,
    UrlMatches,
)
from melra.contract.task import Plan, Task
from melra.contract.values import same, value_at
from melra.effects.handler import Surroundings, Testimony
from melra.effects.http.confirming import confirm
from melra.kernel import custom
from melra_executors.changes import Change
from melra_executors.globs import glob_matches


async def gather_evidence(
    surroundings: Surroundings,
    task: Task,
    plan: Plan,
    predicates: Sequence[Predicate],
    output: JsonObject,
    changes: Sequence[Change] = (),
    judged: Mapping[int, EvidenceItem] | None = None,
) -> list[EvidenceItem]:
    on_files = [predicate for predicate in predicates if isinstance(predicate, FilePredicate)]
    seen, landed = await surroundings.verifier.check(on_files, changes)
    observed, items = iter(seen), []
    for place, each in enumerate(predicates):
        if isinstance(each, FilePredicate):
            items.append(next(observed))
        elif judged and place in judged:
            items.append(judged[place])
        elif isinstance(each, HttpResourceMatches):
            allowed = plan.effect.footprint.checks or Checks()
            items.append(await confirm(surroundings, each, output, allowed, task.owner))
        elif isinstance(each, Custom):
            items.append(await custom.ask(each, output))
        else:
            items.append(judge_result(each, output))
    # Changes are always checked. Where the predicates cover them all, a pass would say nothing new.
    named = {predicate.path for predicate in on_files}
    hashed = {predicate.path for predicate in on_files if isinstance(predicate, FileHash)}
    covered = all(path in (hashed if old else named) for path, old, new in changes if new and new.sha256)
    if landed and not (landed.passed and on_files and covered):
        items.append(landed)
    return items


async def hear_witness(surroundings: Surroundings, task: Task, plan: Plan, output: JsonObject) -> Testimony:
    if (witness := surroundings.witnesses.get(plan.request.operation.kind)) is None:
        return Testimony()
    try:
        return await witness.witness(task, plan, output)
    except MelraError as error:
        summary = f"no fresh look could be taken: {error.code}"
        unseen = EvidenceItem(
            type="fresh_look", passed=False, inconclusive=True, summary=summary, strength="state"
        )
        return Testimony(besides=[unseen])


def judge_result(predicate: ResultPredicate, output: JsonObject) -> EvidenceItem:
    match predicate:
        case ResultEquals(path=path, value=expected):
            passed = same(value_at(output, path), expected)
            summary = f"{path} {'has' if passed else 'does not have'} the expected value"
        case ResultContains(path=path, value=text) | PageContains(text=text, path=path):
            passed = isinstance(found := value_at(output, path), str) and text in found
            summary = f"{path} {'contains' if passed else 'does not contain'} the expected text"
        case ExitCode(value=code):
            passed = same(output.get("exitCode"), code)
            summary = f"exit code is {output.get('exitCode')}" + ("" if passed else f", not {code}")
        case UrlMatches(pattern=pattern):
            passed = isinstance(url := output.get("url"), str) and glob_matches(pattern, url)
            summary = f"url {'fits' if passed else 'does not fit'} the pattern"
    return EvidenceItem(type=predicate.type, passed=passed, summary=summary, strength="execution")


def own_word(kind: str, *, passed: bool, summary: str) -> EvidenceItem:
    return EvidenceItem(type=kind, passed=passed, summary=summary, strength="execution")
