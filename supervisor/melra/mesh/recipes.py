"""Verify a project that has no gate file as herdr-mesh-safe does, by its `just` recipes.

Each step is a task of the gate's kernel, on a throwaway overlay of the worktree as it is.
"""

import hashlib
import os
import re
import shutil
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.gate import reports
from melra.gate.beginning import make_stage_folder
from melra.gate.bootstraps import Bootstraps, drop_unused
from melra.gate.file import Bootstrap
from melra.gate.recipes import BENCH
from melra.gate.results import BootstrapResult, reason_of, some
from melra.gate.setting import gate_layout, gate_settings
from melra.gate.stage import MIN_TIMEOUT_MS, Ran, Scene, Stage, Step
from melra.gate.workshop import Bench
from melra.kernel.kernel import Kernel
from melra.kernel.layout import Layout
from melra.kernel.settings import Settings
from melra.kernel.startup import open_kernel
from melra.mesh.checkouts import Checkout, Opened
from melra.mesh.justfiles import find_justfiles
from melra.mesh.recipe_inputs import AsItIs, mirrors_in, python_lock, python_version
from melra.mesh.verdicts import Checked, State, Wanted
from melra.sandbox.backend import PRIVATE_HOME
from melra.sandbox.bubblewrap import Bubblewrap
from melra.sandbox.layers import Layers
from melra.toolchains.layouts import located
from melra_executors.failure import printable

_PLAN_MS, _BOOTSTRAP_MS = 120_000, 900_000
_GATES = ("check-docs", "check-authority", "check-fast")
_CHOICE = re.compile(r"^Minimum final gate: just (\S+)[ \t\r]*$", re.MULTILINE)
_WEB_LOCK, _TSC = "web/package-lock.json", "web/node_modules/.bin/tsc"
_PACKAGES = f"{PRIVATE_HOME}/python-bootstrap"
_MISE, _NODE = "~/.local/share/mise", "installs/node/22.22.2/bin"
_VARIABLES = {
    **dict.fromkeys(("CI", "NO_COLOR", "PYTHONDONTWRITEBYTECODE"), "1"),
    **dict.fromkeys(("TMPDIR", "XDG_RUNTIME_DIR"), "/tmp"),
    "npm_config_audit": "false",
    "npm_config_fund": "false",
    "npm_config_ignore_scripts": "true",
}


class _Pinned(Wire):
    from_base: list[str]


async def run_recipes(checkout: Checkout, wanted: Wanted) -> Checked:
    settings = gate_settings(_with_local_tools(checkout.settings))
    stage_folder, layout = make_stage_folder(settings), _layout(settings, checkout.settings)
    with closing(Layers(stage_folder)) as own:
        own.sweep()
        drop_unused(stage_folder, own.folder)
        (patch := own.folder / "patch").mkdir()
        stage = Stage(str(patch.relative_to(stage_folder)))
        async with checkout.opened(writable=[patch]) as opened:
            justfiles = await find_justfiles(opened, wanted.base)
            async with open_kernel(settings, layout=layout, kinds=[stage.handler]) as kernel:
                hidden = (await kernel.surroundings.surveyor.look()).hidden
                # `uv run` looks there first, and the writer can put anything there.
                hidden += (
                    [".venv/bin/just"] if shutil.which("just", path=settings.environment["PATH"]) else []
                )
                request = {"type": "pin", "base": wanted.base, "patch": str(patch), "hidden": hidden}
                pinned, _ = await opened.ask(request | justfiles._asdict(), _Pinned)
                checked = await _Run(wanted, settings, layout, opened, kernel, stage, own.folder).through()
    note = f"melra: Taken from the base, and not as the writer has them: {some(pinned.from_base)}.\n"
    return checked._replace(stderr=checked.stderr + note) if pinned.from_base else checked


def _with_local_tools(usual: Settings) -> Settings:
    """Where herdr-mesh-safe looks too, if they exist: mise's Node before PATH, `~/.local/bin` after it."""
    host, sandbox = usual.environment, usual.policy.sandbox
    programs, mise, node = (located(host, each) for each in ("~/.local/bin", _MISE, f"{_MISE}/{_NODE}"))
    first, last = ([str(each)] if each and each.is_dir() else [] for each in (node, programs))
    if mise and mise.is_dir():
        sandbox = sandbox.model_copy(update={"read_only": [*sandbox.read_only, str(mise)]})
    path = os.pathsep.join([*first, host.get("PATH", os.defpath), *last])
    return replace(
        usual, environment={**host, "PATH": path}, policy=usual.policy.model_copy(update={"sandbox": sandbox})
    )


def _layout(settings: Settings, usual: Settings) -> Layout:
    layout = gate_layout(settings)
    furnishings = layout.site.furnishings
    links = {**furnishings.links, Path("/gate-home"): Path(PRIVATE_HOME)}
    site = replace(layout.site, furnishings=replace(furnishings, links=links))
    # A gate shows only what is committed. Here a `.env` would show too, so the user's policy counts.
    patterns = layout.patterns | {"hidden": usual.policy.hidden_patterns}
    return replace(
        layout, site=site, backend=Bubblewrap(site, settings.environment["PATH"]), patterns=patterns
    )


@dataclass
class _Run:
    wanted: Wanted
    settings: Settings
    layout: Layout
    opened: Opened
    kernel: Kernel
    stage: Stage
    # This run's own, under the stage.
    folder: Path
    facts: JsonObject = field(default_factory=dict)
    # The step whose output is given.
    last: Ran | None = None

    async def through(self) -> Checked:
        scene = Scene()
        if not (
            ran := await self._just(["verification-plan", "--base", self.wanted.base], _PLAN_MS, scene)
        ).passed:
            return self._ended_by(ran)
        try:
            gate = self.facts["selectedGate"] = _chosen(str(ran.output["stdout"]))
            if gate == "check-fast" and await self._lacks_web():
                scene = await self._web()
            for path in dict.fromkeys(self.wanted.python_locks):
                scene.overlays |= await self._python(path)
        except MelraError as error:
            is_late = self.last and not self.last.passed and reason_of(self.last)[0] == "timed_out"
            if is_late:
                return self._ended("timed_out", f"timed_out: A bootstrap ran for {_BOOTSTRAP_MS // 1000} s.")
            return self._ended("preflight_failed", str(error))
        timeout_ms = max(MIN_TIMEOUT_MS, round(self.wanted.timeout_seconds * 1000))
        return self._ended_by(await self._just([gate], timeout_ms, scene))

    async def _just(self, arguments: list[str], timeout_ms: int, scene: Scene) -> Ran:
        argv, top = ["uv", "run", "just", *arguments], str(self.settings.workspace)
        scene = replace(scene, environment=_VARIABLES | scene.environment)
        return await self._step(Step("gate.check", arguments[0], argv, top, timeout_ms, scene))

    async def _step(self, step: Step) -> Ran:
        self.last = await self.stage.run(self.kernel, step._replace(digests=True))
        return self.last

    async def _lacks_web(self) -> bool:
        return (await self.opened.file(_WEB_LOCK)).exists and not (await self.opened.file(_TSC)).runs

    async def _web(self) -> Scene:
        if not self.wanted.bootstrap_web:
            cause = f"The gate `check-fast` needs the packages of {_WEB_LOCK}, which are not installed."
            raise MelraError("web_bootstrap_required", cause, "Pass `bootstrap_web: true`.")
        source, mirrors = AsItIs(self.opened, self.wanted.base), self._mirrors("/.npmrc")
        bootstraps = Bootstraps(
            self.layout, source, self.folder, self._step, mirrors, self.settings.environment
        )
        await bootstraps.provide(
            Bootstrap(kind="npm", lock=_WEB_LOCK), BootstrapResult("web", "npm", _WEB_LOCK)
        )
        return bootstraps.scene

    async def _python(self, path: str) -> dict[str, list[str]]:
        """By uv, since recipes expect its cache to have the wheels. Gives what the gate is to be shown."""
        pinned = await python_lock(self.opened, self.wanted.base, path)
        name, folders = hashlib.sha256(path.encode()).hexdigest(), {}
        places = {
            "bench": BENCH,
            "packages": _PACKAGES,
            "uv": self.layout.toolchains.environment["UV_CACHE_DIR"],
        }
        for own, shown_at in places.items():
            (self.folder / own).mkdir(exist_ok=True)
            folders[shown_at] = str((self.folder / own).relative_to(self.settings.home / "gate"))
        step = Step("gate.bootstrap", path, (), "", _BOOTSTRAP_MS, Scene(writable=folders))
        result = BootstrapResult(path, "python", path, ["@pypi", *self._mirrors("/uv.toml")])
        work, host = self.folder / "bench", self.settings.environment
        bench = Bench(self.settings.workspace, host, work, work, step, self._step, result)
        bench.put(f"{name}.txt", pinned.encode())
        # It starts on the bench, where no file of the project can name an index or a Python.
        install = partial(bench.run, "uv", "pip", "install", "--require-hashes", "--no-build", online=True)
        flags = ["--target", f"{_PACKAGES}/{name}", "--requirements", f"{name}.txt"]
        await install(*await python_version(self.opened), *flags, UV_PYTHON_DOWNLOADS="never")
        return {shown_at: [own] for shown_at, own in folders.items() if shown_at != BENCH}

    def _mirrors(self, name: str) -> list[str]:
        return mirrors_in(self.layout.site.furnishings.files, name)

    def _ended_by(self, ran: Ran) -> Checked:
        if ran.passed:
            return self._ended("passed")
        code, words = reason_of(ran)
        if code == "timed_out":
            return self._ended(
                "timed_out", "timed_out: It was still running at its time limit, and was killed."
            )
        if code.startswith("terminal_command_not_found"):
            return self._ended(
                "preflight_failed", f"{code}: There is no `uv` on PATH. Install it, and `just`."
            )
        return self._ended("failed" if ran.output else "preflight_failed", f"{code}: {words}")

    def _ended(self, state: State, failure: str | None = None) -> Checked:
        facts, ran = self.facts | {"receipts": [each["receiptId"] for each in self.stage.receipts]}, self.last
        if failure:
            facts["failure"] = printable(failure)
        if ran is None or not (output := ran.output):
            return Checked(state, facts, "", "")
        facts["command"] = [output["command"], *output["args"]]
        facts |= {
            key: output[key]
            for key in ("exitCode", "stdoutSha256", "stderrSha256")
            if output[key] is not None
        }
        return Checked(state, facts, reports.printed(ran, "stdout"), reports.printed(ran, "stderr"))


def _chosen(plan: str) -> str:
    if len(found := _CHOICE.findall(plan)) != 1 or found[0] not in _GATES:
        raise MelraError(
            "verification_plan_invalid",
            "The plan did not print exactly one line `Minimum final gate: just GATE`.",
            f"Have the base's `verification-plan` recipe name one of {', '.join(_GATES)}.",
        )
    return str(found[0])
