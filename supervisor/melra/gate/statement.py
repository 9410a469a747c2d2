"""A run, as an in-toto Statement (v1)."""

import melra
from melra.contract.canonical import JsonObject
from melra.gate.envelope import PREDICATE_TYPE, STATEMENT_TYPE
from melra.gate.file import NAME
from melra.gate.results import BootstrapResult, CheckResult, GateResult
from melra.sandbox.profiles import load_profile
from melra_executors.failure import printable

_PATHS_LISTED = 1000


def statement_of(result: GateResult) -> JsonObject:
    comparison, profile = result.comparison, load_profile("command")
    receipts = [each.ran.executed.receipt or {} for each in result.checks if each.ran]
    unenforced = {name for each in receipts for name in each.get("sandbox", {}).get("unenforced", ())}
    predicate = {
        "result": result.verdict,
        "reasons": [{"code": printable(code), "message": printable(said)} for code, said in result.reasons],
        "tree": {"id": comparison.tree, "kind": comparison.kind, "asChecked": result.laid.checked_tree},
        "head": result.head,
        "base": result.base,
        "comparedWith": comparison.compared_with,
        "gateFile": {"path": NAME, "sha256": result.gate_file_sha256},
        "mode": result.mode,
        "sandbox": {
            "backend": "bubblewrap",
            "profile": profile.name,
            "profileDigest": profile.digest,
            "unenforced": sorted(unenforced),
        },
        "changes": _present(
            count=len(comparison.changed),
            protected=_listed(result.protected),
            protectedAllowed=result.allowed and printable(result.allowed),
            fromBase=_listed(result.laid.from_base),
            tests=_listed(result.tests),
        ),
        "emptySubmodules": _listed(result.laid.empty_submodules),
        "bootstraps": list(map(_bootstrap, result.bootstraps)),
        "checks": list(map(_check, result.checks)),
        "startedAt": result.started_at,
        "endedAt": result.ended_at,
        "melraVersion": melra.__version__,
    }
    subject = {"name": comparison.kind, "digest": {"gitTree": comparison.tree}}
    return {
        "_type": STATEMENT_TYPE,
        "subject": [subject],
        "predicateType": PREDICATE_TYPE,
        "predicate": predicate,
    }


def _check(check: CheckResult) -> JsonObject:
    ran = check.ran
    return _present(
        name=check.name,
        argv=check.argv,
        status=check.status,
        code=check.code and printable(check.code),
        exitCode=ran.output.get("exitCode") if ran else None,
        durationMs=ran.duration_ms if ran else None,
        receipt=ran.citation if ran else None,
    )


def _bootstrap(made: BootstrapResult) -> JsonObject:
    return _present(
        name=made.name,
        kind=made.kind,
        lock=made.lock,
        key=made.key,
        hosts=made.hosts,
        cached=made.cached,
        receipts=[step.citation for step in made.steps if step.citation],
    )


def _present(**fields: object) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}


def _listed(paths: list[str]) -> list[str]:
    return list(map(printable, paths[:_PATHS_LISTED]))
