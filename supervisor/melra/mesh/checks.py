"""Verify a writer's worktree: by the base's gate file, or else by the base's `just` recipes."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from melra.contract.errors import MelraError, sole_error
from melra.gate import KEY_VARIABLE, reports, saving
from melra.gate.beginning import Order, begin
from melra.gate.envelope import NO_CHECK_RAN
from melra.gate.file import NAME
from melra.gate.filing import EXIT_CODES, file_reports, file_run
from melra.gate.results import BootstrapResult, CheckResult, GateResult, reason_of, some
from melra.gate.running import run_gate
from melra.gate.setting import gate_settings
from melra.mesh.checkouts import Checkout, is_sayable
from melra.mesh.recipes import run_recipes
from melra.mesh.verdicts import Checked, State, Wanted
from melra.mesh.worktrees import inspect, linked_worktree
from melra.receipts.signing import Signer
from melra_executors.failure import os_failure, printable

_MAX_LOCKS, _MAX_LOCK_CHARS = 8, 256


def refuse_bad_locks(paths: Sequence[str]) -> None:
    if len(paths) > _MAX_LOCKS:
        raise MelraError("python_lock_invalid", f"There are over {_MAX_LOCKS} Python locks.", "Name fewer.")
    for path in paths:
        parts = path.split("/")
        is_plain = (
            is_sayable(path) and len(path) <= _MAX_LOCK_CHARS and path == path.strip() and "\\" not in path
        )
        if not is_plain or parts[-1] != "requirements.lock" or not {"", ".", ".."}.isdisjoint(parts):
            raise MelraError(
                "python_lock_invalid",
                f"{path[:_MAX_LOCK_CHARS]!r} is not the plain path of a requirements.lock.",
                "Give it from the top of the worktree, as in `tools/requirements.lock`.",
            )


async def run_checks(environment: Mapping[str, str], worktree: Path, wanted: Wanted, output: Path) -> Checked:
    """Whatever keeps it from running is a result too. Only a gate writes into `output`."""
    try:
        try:
            refuse_bad_locks(wanted.python_locks)
            checkout = linked_worktree(environment, str(worktree))
            async with checkout.opened() as opened:
                has_gate = (await opened.file(NAME, wanted.base)).exists
            return await (_gate(checkout, wanted, output) if has_gate else run_recipes(checkout, wanted))
        except BaseExceptionGroup as group:
            raise sole_error(group) from None
    except MelraError as error:
        refusal = error
    except OSError as error:
        refusal = MelraError.of(os_failure(error.errno, os.fsdecode(error.filename or ".")))
    return Checked("preflight_failed", {"failure": printable(str(refusal))}, "", "")


async def _gate(checkout: Checkout, wanted: Wanted, output: Path) -> Checked:
    folder, environment = saving.prepare_output(output, checkout.top), checkout.settings.environment
    try:
        pem = environment.get(KEY_VARIABLE, "").strip()
        signer = Signer.from_pem(os.fsencode(pem), KEY_VARIABLE) if pem else None
        # The gate would pass over an untracked file, and the writer's work would be judged without it.
        if dirty := (await inspect(environment, str(checkout.top), wanted.base, since="HEAD")).changed:
            cause = f"Changes are not committed: {some(dirty)}."
            raise MelraError("gate_tree_dirty", cause, "A gate is about a commit, so have the writer commit.")
        order = Order(wanted.base, checking_ms=round(wanted.timeout_seconds * 1000))
        async with begin(gate_settings(checkout.settings), order) as begun:
            if wanted.head not in (None, begun.head):
                cause = f"HEAD moved from {wanted.head} to {begun.head} as the gate began."
                raise MelraError("worktree_head_mismatch", cause, "Verify it again.")
            run = await run_gate(begun, _Unwatched())
    except MelraError as error:
        with suppress(OSError):
            file_reports(folder, error)
        raise
    result, attested = run.result, file_run(folder, run, signer or run.signer)["predicate"]
    stdout, stderr = (_transcript(result, stream) for stream in ("stdout", "stderr"))
    facts = {
        "selectedGate": NAME,
        "command": ["melra", "gate", "run", "--base", result.base],
        "exitCode": EXIT_CODES[result.verdict],
        "stdoutSha256": hashlib.sha256(stdout.encode()).hexdigest(),
        "stderrSha256": hashlib.sha256(stderr.encode()).hexdigest(),
        "checks": [
            {key: each[key] for key in ("name", "status", "code") if key in each}
            for each in attested["checks"]
        ],
        "receipts": [each["receiptId"] for each in run.receipts],
        "attestation": str(folder / saving.ATTESTATION),
    }
    if reasons := attested["reasons"]:
        facts["failure"] = f"{reasons[0]['code']}: {' '.join(each['message'] for each in reasons[:5])}"
    return Checked(_state(result), facts, stdout, stderr)


def _state(result: GateResult) -> State:
    steps = filter(None, map(reports.failed_step, result.bootstraps))
    codes = {*(each.code for each in result.checks), *(reason_of(each)[0] for each in steps)}
    if result.verdict != "invalidated" and "timed_out" in codes:
        return "timed_out"
    return "preflight_failed" if result.verdict == "error" else result.verdict


def _transcript(result: GateResult, stream: str) -> str:
    """What failed comes last, so that it is in the tail."""
    checks = sorted(result.checks, key=lambda each: each.status != "passed")
    parts = [(f"{each.name}: {each.status}", each.ran) for each in checks]
    parts += [(f"bootstrap {each.name}: error", reports.failed_step(each)) for each in result.bootstraps]
    texts = [(title, reports.printed(ran, stream).removesuffix("\n")) for title, ran in parts if ran]
    note = f"{NO_CHECK_RAN}\n" if result.passed_unchecked and stream == "stderr" else ""
    return "".join(f"== {title}\n{text}\n" for title, text in texts if text) + note


class _Unwatched:
    def planned(self, result: GateResult) -> None:
        pass

    def working(self, name: str, seconds: int) -> None:
        pass

    def bootstrapped(self, result: BootstrapResult) -> None:
        pass

    def checked(self, result: CheckResult) -> None:
        pass
