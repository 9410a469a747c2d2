"""Running the checks against a target, and the report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

import trio
from mcp import Client
from mcp_types import Implementation

import melra
from melra.client.transports import Clues
from melra.conformance.approving import Operator
from melra.conformance.checks import CHECKS
from melra.conformance.peer import Failed, Peer, quoted
from melra.conformance.targets import Target
from melra.conformance.trial import Trial
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError

SUITE: Final = "melra-conformance/1"
CLAIMS: Final = ("not conformant", "L1 typed effects", "L2 governed effects", "L3 verified effects")
_HANG_UP_S: Final = 5
_NOT_PROVEN: Final = (
    "That effects are confined: no sandbox, network rule or hidden file is tried.",
    "That the agent has no other way to act, such as a shell of its own.",
    "That the file was on a disk: every observation came through the same server.",
    "That an effect runs at most once across a crash, or that receipts outlast a restart.",
    "That receipts are signed and chained, or that secrets are redacted.",
    "Anything of commands, HTTP, workflows or other callers: only one file was written and deleted.",
)
_NOT_PROVEN_IN_MODE: Final = {
    "developer": "That a person approves: the caller is given the phrase, and can approve itself.",
    "enforced": "That the agent cannot reach the operator's home, and approve from there.",
}


@dataclass
class Run:
    target: Target
    operator: Operator
    warn: Callable[[str], None]
    level: int = 3
    wanted_mode: str | None = None
    answer_s: float = 30
    operator_wait_s: float = 300
    # Cancelling it ends the checks, and leaves the connection open for tidying up.
    interruption: trio.CancelScope = field(default_factory=trio.CancelScope, init=False)
    _clues: Clues = field(default_factory=Clues, init=False)
    _trial: Trial | None = field(default=None, init=False)
    _results: list[JsonObject] = field(default_factory=list, init=False)

    @property
    def is_connected(self) -> bool:
        return self._trial is not None

    async def report(self) -> JsonObject:
        try:
            await self._connect_and_check()
            ending = f"it gave no answer in {self.answer_s:g} s"
        except Exception as error:
            # The SDK ends a connection with whatever its transport or its parser raised.
            ending = _first_cause(error)
        finally:
            if self._trial and self._trial.may_have_left_file:
                self.warn(f"{self._trial.file} may be left in the server's workspace, and is safe to delete.")
        if self._trial is None:
            raise MelraError(
                "conformance_target_unreachable",
                f"{self.target.label} did not start an MCP session: {str(self._clues) or ending}.",
                "Check that the server runs, and check its address and token.",
            )
        return self._summary(self._trial.mode, unrun=f"not run: {str(self._clues) or ending}")

    async def _connect_and_check(self) -> None:
        runner = Implementation(name="melra-conformance", version=melra.__version__)
        with trio.move_on_after(self.answer_s) as connection:
            # The contract's own era of the protocol, which every such server speaks.
            async with Client(self.target.connect(self._clues), mode="legacy", client_info=runner) as client:
                connection.deadline = float("inf")
                peer = Peer(client, self.answer_s)
                self._trial = Trial(peer, self.operator, self.operator_wait_s, self.wanted_mode)
                with self.interruption:
                    await self._check(self._trial)
                await self._trial.tidy_up()
                connection.relative_deadline = _HANG_UP_S

    async def _check(self, trial: Trial) -> None:
        for check in CHECKS:
            if check.level <= self.level and trial.mode in check.modes:
                try:
                    passed, detail = True, await check.run(trial)
                except Failed as failure:
                    clues = str(self._clues) if trial.peer.lost else ""
                    passed, detail = False, f"{failure} ({clues})" if clues else str(failure)
                self._results.append({"name": check.name, "passed": passed, "detail": detail})

    def _summary(self, mode: str, unrun: str) -> JsonObject:
        results = {result["name"]: result for result in self._results}
        checks: list[JsonObject] = [
            {"level": check.level, "name": check.name, "passed": False, "detail": unrun}
            | results.get(check.name, {})
            for check in CHECKS
            if check.level <= self.level and mode in check.modes
        ]
        reached = min((check["level"] - 1 for check in checks if not check["passed"]), default=self.level)
        return {
            "suite": SUITE,
            "runner": f"melra {melra.__version__}",
            "target": self.target.label,
            "mode": mode,
            "level": reached,
            "claimed": self.level,
            "claim": CLAIMS[reached],
            "passed": sum(check["passed"] for check in checks),
            "of": len(checks),
            "checks": checks,
            "notProven": [*_NOT_PROVEN, _NOT_PROVEN_IN_MODE[mode]],
        }


def _first_cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return quoted(str(error) or type(error).__name__)
