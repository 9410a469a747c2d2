"""Hold an attestation against a checkout. Nothing of the checkout runs, and nothing is stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.gate.accounting import TOO_LARGE, Export, Ledger
from melra.gate.envelope import Claims
from melra.gate.file import NAME, digest_of
from melra.gate.repository import Comparison, open_repository
from melra.kernel.layout import lay_out
from melra.kernel.settings import Settings
from melra.receipts.checking import check_export

_AGAIN = "Run the gate on this commit, against this base."
_IF_LANDED = "If the change has landed, give the commit before it as --base, such as HEAD^."


@dataclass
class Findings:
    problems: list[MelraError] = field(default_factory=list)
    # None unless receipts were given.
    unaccounted: list[JsonObject] | None = None


async def check_against_checkout(
    settings: Settings, claims: Claims, base_name: str, export: Export | None
) -> Findings:
    layout, findings = lay_out(settings), Findings()
    async with open_repository(
        layout.site, settings.environment["PATH"], layout.toolchains.environment
    ) as repository:
        head, base = await repository.resolve("HEAD"), await repository.resolve(base_name)
        try:
            await repository.require_clean()
        except MelraError as error:
            if error.code != "gate_tree_dirty":
                raise
            findings.problems.append(error)
        # Before the merge, the checkout is the branch that it was made from.
        merge = claims.tree.kind == "merge" and (head, base) == (claims.head, claims.base)
        comparison = await repository.compare(head, base, merge=merge)
        gate_file = await repository.read(NAME, from_base=True)
        findings.problems += _mismatches(claims, comparison, base, gate_file)
        changes = await repository.digests() if export else []
    if export:
        _account(Ledger(changes, export.standard), export, findings)
    return findings


def _account(ledger: Ledger, export: Export, findings: Findings) -> None:
    try:
        # Read once, so that what is used is what was checked.
        check_export(export.stream, export.trusted, note=ledger.note)
    except MelraError as error:
        if error.code == TOO_LARGE:
            raise
        findings.problems.append(MelraError(error.code, f"In the export: {error.cause}", error.fix))
        findings.unaccounted = ledger.all_unaccounted("The export does not verify, so no receipt counts.")
    else:
        findings.unaccounted = ledger.unaccounted()
    if findings.unaccounted:
        cause = f"Changed files that no chain of receipts accounts for: {len(findings.unaccounted)}."
        findings.problems.append(
            MelraError("changes_unaccounted", cause, "Review those by hand, or redo them through MELRA.")
        )


def _mismatches(
    claims: Claims, found: Comparison, base: str, gate_file: bytes | None
) -> Iterator[MelraError]:
    if claims.result != "passed":
        why = " ".join(each.message for each in claims.reasons[:3])
        yield MelraError(
            "attestation_not_passed", f"The attested run's result is {claims.result!r}. {why}", _AGAIN
        )
    if claims.tree.id != found.tree:
        cause = f"The attestation is for the tree {claims.tree.id}, and the checkout has {found.tree}."
        yield MelraError("attestation_tree_mismatch", cause, _AGAIN)
    if claims.base != base:
        yield MelraError(
            "attestation_base_mismatch",
            f"The attestation's base is {claims.base}, not {base}.",
            f"{_AGAIN} {_IF_LANDED}",
        )
    elif claims.tree.id == found.tree and claims.compared_with not in (base, found.compared_with):
        # Which checks ran, and which paths counted as changed, followed from that.
        cause = f"The run took the change to start at {claims.compared_with}, not {found.compared_with}."
        yield MelraError(
            "attestation_history_mismatch",
            cause,
            f"In a shallow clone, `git fetch --unshallow`. Else: {_AGAIN}",
        )
    if gate_file is None or digest_of(gate_file) != claims.gate_file.sha256:
        yield MelraError(
            "attestation_gate_file_mismatch", f"The run followed another {NAME} than the base has.", _AGAIN
        )
