"""`melra gate run`"""

import json
from pathlib import Path

import trio

from melra.cli import shell
from melra.cli.gating import common
from melra.contract.canonical import canonical
from melra.contract.errors import MelraError, sole_error
from melra.gate import reports, saving
from melra.gate.envelope import Envelope
from melra.gate.results import BootstrapResult, CheckResult, GateResult, some
from melra.gate.running import Finished, Order, run_gate
from melra.gate.stage import Ran
from melra.gate.statement import statement_of
from melra.kernel.settings import Settings
from melra.policy.hosts import destinations
from melra.store.home import make_workspace_folder, workspace_folder

_EXIT_CODES = {"passed": 0, "error": 1, "failed": 2, "invalidated": 3}


def run(
    *,
    base: str,
    merge: bool = False,
    output: Path | None = None,
    unsigned: bool = False,
    key: Path | None = None,
    allow_protected: str | None = None,
    host: list[str] | None = None,
) -> int:
    """Run the base's checks on HEAD.

    Exits 0 if they pass, 2 if not, 3 if the tree changed meanwhile, and 1 if the gate could not run.

    Parameters
    ----------
    base
        The branch or commit that the change is for. Its melra-gate.toml is the one that counts.
    merge
        Check what merging HEAD into the base would give.
    output
        The folder for attestation.json, junit.xml, summary.md and receipts.jsonl. By default, in the home.
    unsigned
        Leave signing to `melra gate sign`, in a step that runs none of the change's code.
    key
        A private key to sign with. By default MELRA_GATE_KEY, or else the home's.
    allow_protected
        A maintainer's leave to change protected paths: who gives it, or why. The attestation records it.
    host
        One more host that bootstraps may reach, such as a mirror. Repeat it for several.
    """
    if unsigned and key:
        raise MelraError("usage", "--unsigned and --key contradict each other.", "Pass one of them.")
    settings = common.settings()
    if output is None:
        make_workspace_folder(own := workspace_folder(settings.home, settings.workspace))
        output = own / "gate"
    folder = saving.prepare_output(output, settings.workspace)
    try:
        signer = None if unsigned else common.private_key(key)
        order = Order(
            base,
            merge,
            (allow_protected or "").strip()[:500] or None,
            list(map(str, destinations(host or ()))),
        )
        result, receipts, homes_signer = _finished(settings, order)
    except MelraError as error:
        _save_reports(folder, error)
        common.log(f"melra: {error}")
        return _EXIT_CODES["error"]
    statement = statement_of(result)
    envelope = Envelope.around(statement)
    envelope = envelope if unsigned else envelope.signed_by(signer or homes_signer)
    _save_reports(folder, result)
    saving.save(folder / saving.RECEIPTS, b"".join(canonical(each) + b"\n" for each in receipts))
    saving.save(folder / saving.ATTESTATION, json.dumps(envelope.to_json(), indent=2).encode() + b"\n")
    for code, said in result.reasons:
        common.log(f"melra: {code}: {said}")
    common.log(f"Gate: {result.verdict}. The reports are in {folder}.")
    if not shell.for_a_person():
        common.print_json({**statement["predicate"], "output": str(folder)})
    return _EXIT_CODES[result.verdict]


def _finished(settings: Settings, order: Order) -> Finished:
    try:
        return trio.run(run_gate, settings, order, _Progress())
    except BaseExceptionGroup as group:
        raise sole_error(group) from None


def _save_reports(folder: Path, outcome: GateResult | MelraError) -> None:
    saving.save(folder / saving.JUNIT, reports.junit(outcome))
    saving.save(folder / saving.SUMMARY, reports.summary(outcome).encode())


class _Progress:
    def planned(self, result: GateResult) -> None:
        found = result.comparison
        common.log(
            f"Checking the {found.kind} tree {found.tree[:12]} against {result.base[:12]}. "
            f"Changed files: {len(found.changed)}."
        )
        for title, paths in reports.notes(result):
            common.log(f"note     {title}: {some(paths)}")

    def working(self, name: str, seconds: int) -> None:
        common.log(f"running  {name}" + (f" ({seconds} s)" if seconds else ""))

    def bootstrapped(self, result: BootstrapResult) -> None:
        common.log(f"{'error' if result.error else 'cached' if result.cached else 'fetched':<9}{result.name}")
        _show_output(reports.failed_step(result))

    def checked(self, result: CheckResult) -> None:
        common.log(
            f"{result.status:<9}{result.name} ({result.ran.duration_ms / 1000 if result.ran else 0:.1f} s)"
        )
        _show_output(None if result.status == "passed" else result.ran)


def _show_output(ran: Ran | None) -> None:
    for line in reports.tail(ran).split("\n") if ran and reports.tail(ran) else ():
        common.log(f"  | {line}")
