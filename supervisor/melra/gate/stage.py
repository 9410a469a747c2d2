"""Run the gate's commands, through the kernel, each on a throwaway overlay of the exact tree."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from melra.contract.canonical import JsonObject, digest
from melra.contract.effect import Effect, Footprint
from melra.contract.errors import MelraError
from melra.contract.operations import TerminalOperation
from melra.contract.request import Request, parse_request
from melra.contract.states import Status
from melra.contract.wire import DAY_MS, Trait
from melra.effects.handler import Attempt, Surroundings, operation_as
from melra.effects.terminal.launching import Launch
from melra.effects.terminal.reaching import refuse_docker_port
from melra.effects.terminal.running import run_launched
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.kernel.outcomes import Executed
from melra.policy.decide import Proposal
from melra.policy.hosts import destinations

MIN_TIMEOUT_MS = 100
_CALLER = Caller("gate")
_SPARE_MS = 60_000


@dataclass
class Scene:
    """What a command has besides the tree. Sources are folders under the home's `gate`."""

    # Laid over the tree, topmost first.
    layers: list[str] = field(default_factory=list)
    # By where each is shown. What a command writes there is thrown away.
    overlays: dict[str, list[str]] = field(default_factory=dict)
    # The same, but what it writes is kept.
    writable: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)


class Step(NamedTuple):
    capability: str
    name: str
    argv: Sequence[str]
    # Absolute.
    cwd: str
    timeout_ms: int
    scene: Scene
    hosts: Sequence[str] = ()
    evidence: Sequence[JsonObject] = ()
    max_output_chars: int = 100_000
    # Whether its output is to have `stdoutSha256` and `stderrSha256`.
    digests: bool = False


class Ran(NamedTuple):
    executed: Executed
    duration_ms: int

    @property
    def passed(self) -> bool:
        return self.executed.task.status == Status.VERIFIED_SUCCESS

    @property
    def output(self) -> JsonObject:
        return self.executed.output or {}

    @property
    def error(self) -> MelraError | None:
        task = self.executed.task
        code = task.error or task.policy_decision.reason
        return MelraError(code, task.advice.cause, task.advice.fix) if task.advice else None

    @property
    def citation(self) -> JsonObject | None:
        receipt = self.executed.receipt
        return {"id": receipt["receiptId"], "sha256": digest(receipt)} if receipt else None


@dataclass(frozen=True)
class _Staged(Launch):
    changes: JsonObject = field(default_factory=dict)

    def request(self) -> JsonObject:
        return super().request() | self.changes


class Stage:
    """The handler of the gate's kernel. It runs one step at a time."""

    kind = "terminal"
    actions: tuple[str, ...] = ("run",)

    def __init__(self, patch: str) -> None:
        self.tree = ""
        self.receipts: list[JsonObject] = []
        self._patch = patch

    def handler(self, surroundings: Surroundings) -> "Stage":
        self._surroundings = surroundings
        return self

    async def run(self, kernel: Kernel, step: Step) -> Ran:
        self._step, began = step, time.monotonic()
        operation = {
            "kind": "terminal",
            "action": "run",
            "command": step.argv[0],
            "args": list(step.argv[1:]),
            "env": step.scene.environment,
            "timeoutMs": step.timeout_ms,
            "maxOutputChars": step.max_output_chars,
        }
        has_code = any(each["type"] == "exit_code" for each in step.evidence)
        request = {
            "goal": f"{step.capability} {step.name}",
            "operation": operation,
            "requiredEvidence": [*([] if has_code else [{"type": "exit_code", "value": 0}]), *step.evidence],
            # A check that broke its executor does not get another try.
            "budget": {"maxDurationMs": min(DAY_MS, step.timeout_ms + _SPARE_MS), "maxRetries": 0},
        }
        task, _ = await kernel.plan(parse_request(request), _CALLER)
        executed = await kernel.execute(task.id, _CALLER)
        self.receipts += [executed.receipt] if executed.receipt else []
        return Ran(executed, round((time.monotonic() - began) * 1000))

    async def propose(self, request: Request, owner: str) -> Proposal:
        """A read, since nothing that it writes reaches the workspace."""
        step, hosts = self._step, destinations(self._step.hosts)
        for each in hosts:
            refuse_docker_port(each)
        limits = self._surroundings.policy.sandbox.limits.to_json()
        footprint = Footprint(
            read=["."],
            tree=self.tree,
            hosts=list(map(str, hosts)) or None,
            limits={name: value for name, value in limits.items() if value},
        )
        traits: list[Trait] = ["network"] if hosts else []
        target = f"gate:{step.name}"
        effect = Effect(
            capability=step.capability,
            effect="read",
            risk="medium",
            target=target,
            traits=traits,
            footprint=footprint,
        )
        return Proposal(request, effect, (target,))

    async def perform(self, attempt: Attempt) -> None:
        operation, scene = operation_as(TerminalOperation, attempt.plan.request), self._step.scene
        staged = {
            "layers": [*scene.layers, self._patch],
            "overlays": scene.overlays,
            "writable": scene.writable,
        }
        changes = {"view": "overlay", "cwd": self._step.cwd, "staged": staged, "digests": self._step.digests}
        # Nothing is hidden: a change could otherwise put a failing test in .melraignore.
        launch = _Staged(
            self._surroundings,
            operation,
            attempt.plan.effect.footprint,
            [],
            [],
            [],
            frozenset(),
            changes=changes,
        )
        try:
            await run_launched(launch, attempt)
        finally:
            # A download that was cut short leaves nothing in doubt.
            attempt.escaped = False
