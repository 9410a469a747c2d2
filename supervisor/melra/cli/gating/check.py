"""`melra gate check`"""

from contextlib import ExitStack
from pathlib import Path

import trio

from melra.cli import shell
from melra.cli.gating import common
from melra.cli.verify import opened, public_keys
from melra.contract.canonical import JsonObject
from melra.contract.documents import read_document
from melra.contract.errors import MelraError
from melra.contract.task import Boundary, Mode
from melra.gate.accounting import Export, Standard
from melra.gate.checking import Findings, check_against_checkout
from melra.gate.envelope import NO_CHECK_RAN, Envelope

_CONFINED = ("jail", "user", "container")


def check(
    attestation: Path,
    /,
    *,
    key: str,
    base: str,
    receipts: Path | None = None,
    receipts_key: str | None = None,
    require_mode: Mode | None = None,
    require_boundary: list[Boundary] | None = None,
) -> int:
    """Check an attestation against this checkout. Exits 0 if all matches, 2 if not, 1 if it cannot tell.

    Parameters
    ----------
    attestation
        From `melra gate run`.
    key
        A file of the public keys that are trusted to sign for a gate.
    base
        The branch or commit that the change is for.
    receipts
        From `melra export --all`. Every changed file must then be accounted for by them.
    receipts_key
        The public keys of the host that made those receipts. By default, those of --key.
    require_mode
        Of those receipts. The default is `enforced`; `developer` accepts both.
    require_boundary
        Of those receipts. Repeat it for several. `none` accepts all, and is the default only for `developer`.
    """
    if not receipts and (receipts_key or require_mode or require_boundary):
        raise MelraError("usage", "Those options are about receipts.", "Add --receipts.")
    trusted, envelope = public_keys(key), Envelope.from_json(read_document(attestation, what="attestation"))
    shown: JsonObject = {}
    try:
        shown["keyId"] = envelope.signer_among(trusted)
    except MelraError as error:
        # What it says is then anyone's word, and is not looked at.
        return _report(Findings([error]), shown)
    claims, export = envelope.claims, None
    with ExitStack() as stack:
        if receipts:
            enforced = require_mode != "developer"
            standard = Standard(enforced, require_boundary or (_CONFINED if enforced else ["none"]))
            signers = public_keys(receipts_key) if receipts_key else trusted
            export = Export(stack.enter_context(opened(receipts, "export_unreadable")), signers, standard)
        findings = trio.run(check_against_checkout, common.settings(), claims, base, export)
    shown |= {"tree": claims.tree.to_json(), "base": claims.base, "changes": claims.changes.to_json()}
    if not findings.problems and all(each.status == "skipped" for each in claims.checks):
        common.log(f"note     {NO_CHECK_RAN}")
    return _report(findings, shown)


def _report(findings: Findings, shown: JsonObject) -> int:
    for each in findings.unaccounted or ():
        common.log(f"unaccounted  {each['path']!r}: {each['reason']}")
    for problem in findings.problems:
        common.log(f"melra: {problem}")
    if not shell.for_a_person():
        problems = [{"code": each.code, "cause": each.cause, "fix": each.fix} for each in findings.problems]
        accounted = {} if findings.unaccounted is None else {"unaccounted": findings.unaccounted}
        common.print_json({"verified": not problems, **shown, "problems": problems, **accounted})
    elif not findings.problems:
        tree = shown["tree"]
        print(f"Verified: the {tree['kind']} tree {tree['id'][:12]} passed. Key: {shown['keyId']}.")
        if allowed := shown["changes"].get("protectedAllowed"):
            print(shell.visible(f"It changes protected paths, which was allowed: {allowed}", keep=""))
        if findings.unaccounted is not None:
            print("Every changed file is accounted for.")
    return 2 if findings.problems else 0
