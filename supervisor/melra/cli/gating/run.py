"""`melra gate run`"""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from melra.cli.gating import common
from melra.cli.signals import ending_signals
from melra.contract.errors import MelraError, sole_error
from melra.gate import saving
from melra.gate.beginning import Order, begin
from melra.gate.repository import find_checkout
from melra.kernel.settings import Settings
from melra.policy.hosts import destinations
from melra.store.home import find_home, make_workspace_folder, workspace_folder

if TYPE_CHECKING:
    from melra.gate.running import Finished

_MAX_REASON_CHARS = 500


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
    folder = _output_folder(output)
    try:
        if unsigned and key:
            raise MelraError("usage", "--unsigned and --key contradict each other.", "Pass one of them.")
        allowed = (allow_protected or "").strip()[:_MAX_REASON_CHARS] or None
        order = Order(base, merge, allowed, list(map(str, destinations(host or ()))), key)
        settings, signer = common.settings(), None if unsigned else common.private_key(key)
        try:
            outcome: Finished | int | MelraError = trio.run(_until_stopped, settings, order)
        except BaseExceptionGroup as group:
            raise sole_error(group) from None
    except MelraError as error:
        outcome = error
    from melra.cli.gating import telling

    if isinstance(outcome, MelraError):
        return telling.could_not_run(folder, outcome)
    if isinstance(outcome, int):
        cause = f"The gate was stopped by {signal.Signals(outcome).name}."
        telling.could_not_run(folder, MelraError("gate_interrupted", cause, "Run it again."))
        return 128 + outcome
    return telling.finished(folder, outcome, None if unsigned else signer or outcome.signer)


def _output_folder(output: Path | None) -> Path:
    """This comes before all else that can fail, since it takes away the last run's pass."""
    checkout = common.start_folder()
    if output:
        with suppress(MelraError):
            checkout = find_checkout(checkout)
        return saving.prepare_output(output, checkout)
    checkout = find_checkout(checkout)
    make_workspace_folder(own := workspace_folder(find_home(os.environ), checkout))
    return saving.prepare_output(own / "gate", checkout)


async def _until_stopped(settings: Settings, order: Order) -> "Finished | int":
    """Gives the signal's number, if one came first."""
    outcomes: list[Finished | int] = []
    with trio.open_signal_receiver(*ending_signals(signal.SIGINT, signal.SIGHUP)) as signals:
        async with trio.open_nursery() as nursery:

            async def stop() -> None:
                outcomes.append(await anext(signals))
                nursery.cancel_scope.cancel()

            nursery.start_soon(stop)
            outcomes.append(await _run(settings, order))
            nursery.cancel_scope.cancel()
    return outcomes[0]


async def _run(settings: Settings, order: Order) -> "Finished":
    async with begin(settings, order) as begun:
        # Only now, so that the checkout is hashed while the kernel loads.
        from melra.cli.gating.telling import Progress
        from melra.gate.running import run_gate

        return await run_gate(begun, Progress())
