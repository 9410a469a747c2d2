"""Where one bootstrap is made: a folder, the bench, and the steps that run on it."""

import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from melra.contract.errors import MelraError
from melra.gate.recipes import BENCH
from melra.gate.results import BootstrapResult, reason_of
from melra.gate.stage import MIN_TIMEOUT_MS, Ran, Scene, Step

# By what the tools say. The first that matches is given.
_FIXES = {
    r"DO NOT MATCH THE HASHES|EINTEGRITY|checksum mismatch|checksum for .* changed|verify the checksum": (
        "A download is not what the lock says. Find out why before you make the lock again."
    ),
    r"CERTIFICATE_VERIFY_FAILED|UNABLE_TO_VERIFY|SELF_SIGNED|unknown authority|SSL (peer )?certificate": (
        "Name the mirror's certificate authority in SSL_CERT_FILE, PIP_CERT, NODE_EXTRA_CA_CERTS or "
        "CARGO_HTTP_CAINFO."
    ),
    r"No matching distribution": (
        "The index must have that version as a wheel for this `python3`. Nothing is built from source."
    ),
    r"ensurepip is not": "Install Python's venv module. On Debian and Ubuntu it is the package python3-venv.",
    r"are in sync|--locked was passed|updates to go\.mod needed": "Bring the lock up to date, and commit it.",
    r"requires go >=|lock file version": "Put a newer toolchain on PATH. The gate fetches none.",
    r"GOVCS disallows": "The gate fetches a module only from a proxy. Set GOPROXY to one that has it.",
}


@dataclass
class Bench:
    workspace: Path
    host: Mapping[str, str]
    # What a step can write, and what is kept of it all.
    folder: Path
    kept: Path
    step: Step
    run_step: Callable[[Step], Awaitable[Ran]]
    result: BootstrapResult
    began: float = field(default_factory=time.monotonic)

    def put(self, path: str, content: bytes) -> None:
        target = self._unlinked(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(content)

    def read(self, path: str) -> bytes:
        return self._unlinked(path).read_bytes()

    def lay(self, path: str) -> None:
        if (made := self._unlinked(f"tree/{path}")).is_dir():
            (target := self.kept / "tree" / path).parent.mkdir(parents=True, exist_ok=True)
            made.rename(target)

    def _unlinked(self, path: str) -> Path:
        target = Path(os.path.normpath(os.path.join(os.path.realpath(self.folder), path)))
        if Path(os.path.realpath(target)) != target:
            raise self._failure(f"It made a link on the way to {path!r}.", "Make the lock again.")
        return target

    async def run(self, *argv: str, cwd: str = ".", online: bool = False, **variables: str) -> str:
        left = self.step.timeout_ms - round((time.monotonic() - self.began) * 1000)
        ran = await self.run_step(
            self.step._replace(
                argv=argv,
                cwd=f"{BENCH}/{cwd}",
                timeout_ms=max(MIN_TIMEOUT_MS, left),
                scene=Scene(writable=self.step.scene.writable, environment=variables),
                hosts=self.result.hosts if online else (),
            )
        )
        self.result.steps.append(ran)
        if not ran.passed:
            raise self._failure(*_explained(ran, os.path.basename(argv[0])))
        return str(ran.output["stdout"])

    def _failure(self, cause: str, fix: str) -> MelraError:
        return MelraError("gate_bootstrap_failed", f"The bootstrap {self.step.name!r} failed. {cause}", fix)


def _explained(ran: Ran, program: str) -> tuple[str, str]:
    code, cause = reason_of(ran)
    refused = (ran.executed.receipt or {}).get("network", {}).get("refused", ())
    if unnamed := [each["host"] for each in refused if each["code"] == "destination_not_in_footprint"]:
        fix = "If that is its registry or your mirror, name it in the bootstrap's `hosts`, or pass --host."
        return f"It was refused {', '.join(unnamed[:3])}.", fix
    if refused and (blocked := ran.output.get("blocked")):
        return blocked[0]["what"], blocked[0]["fix"]
    if code == "timed_out":
        return cause, "Raise that in the base's gate file."
    if code.startswith("terminal_command_not_found"):
        return f"There is no `{program}` on PATH.", "Install it on the runner, outside the checkout."
    if ran.error:
        return ran.error.cause, ran.error.fix
    said = f"{ran.output.get('stdout', '')}\n{ran.output.get('stderr', '')}"
    fixes = (fix for pattern, fix in _FIXES.items() if re.search(pattern, said))
    return f"`{program}` exited with {ran.output.get('exitCode')}.", next(fixes, "Its output says why.")
