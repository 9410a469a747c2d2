"""What `melra gate run` says and saves."""

from pathlib import Path

from melra.cli import shell
from melra.cli.gating.common import log, print_json
from melra.contract.errors import MelraError
from melra.gate import reports
from melra.gate.envelope import NO_CHECK_RAN
from melra.gate.filing import EXIT_CODES, file_reports, file_run
from melra.gate.results import BootstrapResult, CheckResult, GateResult, some
from melra.gate.running import Finished
from melra.gate.stage import Ran
from melra.receipts.signing import Signer


def finished(folder: Path, run: Finished, signer: Signer | None) -> int:
    result, statement = run.result, file_run(folder, run, signer)
    for code, said in result.reasons:
        log(f"melra: {code}: {said}")
    if result.passed_unchecked:
        log(f"note     {NO_CHECK_RAN}")
    log(f"Gate: {result.verdict}. The reports are in {folder}.")
    if not shell.for_a_person():
        print_json({**statement["predicate"], "output": str(folder)})
    return EXIT_CODES[result.verdict]


def could_not_run(folder: Path, error: MelraError) -> int:
    file_reports(folder, error)
    log(f"melra: {error}")
    return EXIT_CODES["error"]


class Progress:
    def planned(self, result: GateResult) -> None:
        found = result.comparison
        log(
            f"Checking the {found.kind} tree {found.tree[:12]} against {result.base[:12]}. "
            f"Changed files: {len(found.changed)}."
        )
        for title, paths in reports.notes(result):
            log(f"note     {title}: {some(paths)}")
        if result.allowed:
            log(f"note     Protected paths were allowed to change: {result.allowed}")

    def working(self, name: str, seconds: int) -> None:
        log(f"running  {name}" + (f" ({seconds} s)" if seconds else ""))

    def bootstrapped(self, result: BootstrapResult) -> None:
        log(f"{'error' if result.error else 'cached' if result.cached else 'fetched':<9}{result.name}")
        _show_output(reports.failed_step(result))

    def checked(self, result: CheckResult) -> None:
        log(f"{result.status:<9}{result.name} ({result.ran.duration_ms / 1000 if result.ran else 0:.1f} s)")
        _show_output(None if result.status == "passed" else result.ran)


def _show_output(ran: Ran | None) -> None:
    if ran and (text := reports.tail(ran)):
        for line in text.split("\n"):
            log(f"  | {line}")
