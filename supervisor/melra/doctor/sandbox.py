"""Really run commands in a sandbox, with a scratch store, and see what this host can promise."""

import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.request import Request, parse_request
from melra.contract.task import Mode
from melra.doctor.check import SYSTEM_PATH, Check, as_root, install
from melra.kernel.caller import Caller
from melra.kernel.kernel import Kernel
from melra.kernel.layout import lay_out
from melra.kernel.settings import Settings
from melra.kernel.startup import open_kernel
from melra.policy.model import Policy
from melra.sandbox.bwrap_program import APPARMOR_COPY
from melra.sandbox.pool import open_pool
from melra.store.sealing import PAYLOAD_KEY_VARIABLE
from melra.workspace.surveyor import Survey, Surveyor

_INSTALLED_PROFILE = "/etc/apparmor.d/melra-bwrap"


@dataclass(frozen=True)
class Trial:
    checks: list[Check]
    confined: bool = False
    has_overlay: bool = False
    survey: Survey | MelraError | None = None


async def try_sandbox(settings: Settings) -> Trial:
    if settings.policy.sandbox.backend == "none":
        return Trial([Check("sandbox", "warn", "It is turned off, so a command can do all that you can.")])
    with scratch_home(settings) as home:
        try:
            async with open_kernel(for_trial(settings, home)) as kernel:
                trial = await _try(kernel, home)
            return replace(trial, survey=await _survey(replace(settings, home=home)))
        except MelraError as error:
            return Trial([Check.failed("sandbox", error, _fix_for(error.code, settings))])


@contextmanager
def scratch_home(settings: Settings) -> Iterator[Path]:
    # An overlay's layers lie in the home, so the trial's should be on the same filesystem.
    try:
        scratch = tempfile.TemporaryDirectory(prefix="doctor-", dir=settings.home)
    except OSError:
        scratch = tempfile.TemporaryDirectory(prefix="melra-doctor-", dir="/var/tmp")
    with scratch as folder:
        yield Path(folder).resolve()


async def _survey(settings: Settings) -> Survey | MelraError:
    layout = lay_out(settings)
    async with open_pool(layout.backend, layout.site, layout.patterns) as pool:
        with closing(Surveyor(pool)) as surveyor:
            try:
                return await surveyor.look(tracked=True)
            except MelraError as error:
                return error


def for_trial(settings: Settings, home: Path, mode: Mode = "developer") -> Settings:
    sandbox = settings.policy.sandbox.to_json()
    policy = Policy.model_validate({"allowedCommands": ["*"], "mode": mode, "sandbox": sandbox})
    environment = {
        name: value for name, value in settings.environment.items() if name != PAYLOAD_KEY_VARIABLE
    }
    trial: Settings = replace(
        settings,
        home=home,
        policy=policy,
        environment=environment,
        policy_candidates=(),
        reload=lambda: trial,
    )
    return trial


async def _try(kernel: Kernel, home: Path) -> Trial:
    async def run(operation: JsonObject) -> tuple[JsonObject, JsonObject]:
        task, _ = await kernel.plan(_request(operation), Caller.local())
        done = await kernel.execute(task.id, Caller.local())
        if done.output is None or done.receipt is None:
            advice, code = done.task.advice, done.task.error or done.task.policy_decision.reason
            raise MelraError(code, advice.cause if advice else "", advice.fix if advice else "")
        return done.output, done.receipt

    await run({"kind": "file", "action": "list", "path": "."})
    outside, receipt = await run(_command("ls", str(home / "keys" / "signing.pem")))
    networks, _ = await run(_command("cat", "/proc/net/dev"))
    interfaces = [line.partition(":")[0].strip() for line in networks["stdout"].splitlines()[2:]]
    routes, _ = await run(_command("cat", "/proc/net/route"))
    if outside["exitCode"] == 0 or "lo" not in interfaces or len(routes["stdout"].splitlines()) > 1:
        return Trial([Check("sandbox", "fail", "A command ran, and could see MELRA's keys or a network.")])
    _, plan = await kernel.plan(_request(_command("true")), Caller.local())
    has_overlay, has_landlock = (
        not plan.effect.footprint.direct,
        "landlock" not in receipt["sandbox"]["unenforced"],
    )
    no_overlay = (
        "The workspace can have no overlay, as when a mount lies in it or MELRA's home is on a network "
        "filesystem. Commands write directly, ask each time, and cannot be undone."
    )
    no_landlock = (
        "This kernel has no Landlock, so a file effect is confined to the workspace, not to its folder."
    )
    ran = receipt["sandbox"]
    place = f"a {ran['engine']} container of {ran['image'][:19]}" if "engine" in ran else ran["backend"]
    checks = [
        Check("sandbox", "pass", f"A command ran in {place}, and saw neither MELRA's keys nor a network."),
        _either("overlay", has_overlay, "A command's writes are caught before they land.", no_overlay),
        _either("landlock", has_landlock, "Each file effect is narrowed to its own folder.", no_landlock),
    ]
    if "engine" in ran:
        limited = "container_limits" not in ran["unenforced"]
        unlimited = (
            "The engine can give containers no cgroup, so only the executor limits memory and processes. "
            "A rootless engine needs cgroup v2 and systemd."
        )
        checks.append(_either("cgroups", limited, "Containers' memory and processes are limited.", unlimited))
    return Trial(checks, confined=True, has_overlay=has_overlay)


def _either(name: str, holds: bool, good: str, bad: str) -> Check:
    return Check(name, "pass", good) if holds else Check(name, "warn", bad)


def _command(program: str, *arguments: str) -> JsonObject:
    return {"kind": "terminal", "action": "run", "command": program, "args": list(arguments)}


def _request(operation: JsonObject) -> Request:
    return parse_request({"goal": "melra doctor", "operation": operation})


def _fix_for(code: str, settings: Settings) -> list[str] | None:
    container = settings.policy.sandbox.container
    if code == "container_engine_not_found" and container and container.engine == "podman":
        return install("podman")
    if code in ("bwrap_not_found", "bwrap_too_old"):
        return install("bubblewrap")
    if code == "seccomp_unavailable":
        return install("libseccomp", on_debian="libseccomp2")
    if code == "bwrap_refused_by_apparmor":
        return _install_apparmor_profile()
    if code == "user_namespaces_unavailable":
        debians = Path("/proc/sys/kernel/unprivileged_userns_clone").exists()
        values = ["user.max_user_namespaces=15000", *["kernel.unprivileged_userns_clone=1"] * debians]
        return as_root(shutil.which("sysctl", path=SYSTEM_PATH) or "sysctl", "-w", *values)
    return None


def _install_apparmor_profile() -> list[str]:
    profile = str(files("melra_profiles") / "melra-bwrap.apparmor")
    # Never the user's own bwrap: the copy is granted a privilege, so only root may have chosen it.
    system_bwrap = shutil.which("bwrap", path=SYSTEM_PATH) or "/usr/bin/bwrap"
    steps = (
        ["install", "-D", "-o", "root", "-g", "root", "-m", "0755", system_bwrap, APPARMOR_COPY],
        ["install", "-o", "root", "-g", "root", "-m", "0644", profile, _INSTALLED_PROFILE],
        ["apparmor_parser", "--replace", "--skip-cache", _INSTALLED_PROFILE],
    )
    return as_root("/bin/sh", "-c", f"PATH={SYSTEM_PATH}; " + " && ".join(map(shlex.join, steps)))
