"""What came of a gate's run."""

from dataclasses import dataclass, field
from typing import Literal

from melra.contract.errors import MelraError
from melra.contract.task import Mode
from melra.gate.repository import Comparison, Laid
from melra.gate.stage import Ran

Verdict = Literal["passed", "failed", "invalidated", "error"]
# The kernel's words are for an agent that can ask again.
_RETOLD = {
    "terminal_timed_out": ("timed_out", "It ran past its `timeout`."),
    "ENOENT": ("not_found", "Its `cwd`, or a file that it needs to start, is not in the tree."),
    "ENOTDIR": ("not_found", "Its `cwd`, or its program's folder, is not a folder in the tree."),
    "overlay_unavailable": (
        "gate_overlay_unavailable",
        "No overlay could be mounted. MELRA_HOME must be on a local disk that is not itself an overlay, "
        "and no mount may lie inside the checkout.",
    ),
}
# The check's own doing, as against the machine's.
_FAULTS = (
    "timed_out",
    "not_found",
    "terminal_limit_exceeded",
    "terminal_killed",
    "terminal_command_not_executable",
)
_VERBS = {"failed": "failed", "error": "could not run"}


@dataclass
class CheckResult:
    name: str
    argv: list[str]
    status: Literal["passed", "failed", "skipped", "error"] = "skipped"
    # A stable code, and the same in words.
    code: str | None = None
    reason: str | None = None
    ran: Ran | None = None

    def conclude(self, ran: Ran) -> None:
        self.ran, self.status, self.code, self.reason = ran, "passed", None, None
        if not ran.passed:
            self.code, self.reason = reason_of(ran)
            self.status = "failed" if ran.error is None or self.code.startswith(_FAULTS) else "error"


@dataclass
class BootstrapResult:
    name: str
    kind: str
    lock: str
    hosts: list[str] = field(default_factory=list)
    key: str | None = None
    cached: bool = False
    steps: list[Ran] = field(default_factory=list)
    error: MelraError | None = None


@dataclass
class GateResult:
    head: str
    base: str
    comparison: Comparison
    laid: Laid
    gate_file_sha256: str
    mode: Mode
    started_at: str
    checks: list[CheckResult]
    protected: list[str]
    # Who let the protected paths change, or why.
    allowed: str | None
    tests: list[str]
    untracked: list[str]
    bootstraps: list[BootstrapResult] = field(default_factory=list)
    # What changed in the checkout during the run.
    moved: list[str] = field(default_factory=list)
    ended_at: str = ""

    @property
    def verdict(self) -> Verdict:
        statuses = {check.status for check in self.checks}
        if self.moved:
            return "invalidated"
        if "failed" in statuses or (self.protected and not self.allowed):
            return "failed"
        return "error" if "error" in statuses or any(each.error for each in self.bootstraps) else "passed"

    @property
    def passed_unchecked(self) -> bool:
        return self.verdict == "passed" and not any(check.ran for check in self.checks)

    @property
    def reasons(self) -> list[tuple[str, str]]:
        """Why it did not pass, each as a code and in words."""
        found = []
        if self.moved:
            found.append(("tree_changed", f"The checkout changed during the run: {some(self.moved)}."))
        if self.protected and not self.allowed:
            said = f"The change edits what is protected: {some(self.protected)}."
            fix = "A maintainer can allow that, with `--allow-protected`."
            if self.comparison.lacks_history:
                fix = "In this shallow clone it may be the base that did: run `git fetch --unshallow`."
            found.append(("protected_path_changed", f"{said} {fix}"))
        found += [(each.error.code, each.error.advice) for each in self.bootstraps if each.error]
        failed = (each for each in self.checks if each.status in ("failed", "error"))
        return found + [
            (each.code or "", f"The check {each.name!r} {_VERBS[each.status]}: {each.reason}")
            for each in failed
        ]


def some(paths: list[str], most: int = 5) -> str:
    return ", ".join(map(repr, paths[:most])) + (
        f", and {len(paths) - most} more" if len(paths) > most else ""
    )


def reason_of(ran: Ran) -> tuple[str, str]:
    if error := ran.error:
        return _RETOLD.get(error.code.partition(":")[0], (error.code, error.advice))
    code = ran.output.get("exitCode")
    if any(each["what"] == "the network" for each in ran.output.get("blocked", ())):
        said = "It seems to need the network, and only a bootstrap has that."
        return "network_unavailable", f"It exited with {code}. {said}"
    missed = [item for item in (ran.executed.receipt or {}).get("evidence", ()) if not item["passed"]]
    if not missed or any(item["type"] == "exit_code" for item in missed):
        return "exit_code", f"It exited with {code}."
    return "evidence_missed", f"Its evidence did not hold: {'; '.join(item['summary'] for item in missed)}."
