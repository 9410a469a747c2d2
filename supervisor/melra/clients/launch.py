"""What an entry would start, judged from its own words. Nothing is run: a project's entry may be anyone's."""

import argparse
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from melra.clients import files
from melra.clients.entry import EXPANDED, argv_of
from melra.clients.host import Host
from melra.clients.model import Client
from melra.clients.values import value_at
from melra.contract.errors import MelraError
from melra.kernel.settings import Settings, home_policy, is_on, load_settings

PLACES = ("MELRA_HOME", "MELRA_POLICY", "MELRA_WORKSPACE")
_SWITCHES = ("MELRA_MODE", "MELRA_UNHINGED", "MELRA_HARNESS_TOOLS")
# Every installer's launcher imports this.
_ENTRY_POINT = b"melra.cli.main"
# JSON can spell these, and a path cannot.
_IN_NO_PATH = re.compile("[\0\ud800-\udfff]")


class Fault(NamedTuple):
    status: Literal["warn", "fail"]
    # Completes "The melra entry in FILE ...".
    what: str
    # Whether running setup again mends it, and if so whether that takes a person's judgement.
    mended_by_setup: Literal["no", "by_choice", "safely"] = "no"


@dataclass(frozen=True)
class Launch:
    client: Client
    host: Host
    argv: list[str]
    variables: dict[str, str]

    @classmethod
    def of(cls, client: Client, entry: Any, host: Host) -> Self:
        table = value_at(entry, (client.shape.env,))
        pairs = table.items() if isinstance(table, dict) else ()
        variables = {name: str(value) for name, value in pairs if value is not None}
        return cls(client, host, argv_of(client.shape, entry), variables)

    def place(self, name: str) -> Path | None:
        """None if the entry names none, or only the client knows where its words lead."""
        value = self.variables.get(name, "")
        is_path = value.startswith(("/", "~/")) and not _IN_NO_PATH.search(value)
        return self.host.absolute(value) if is_path and not self._is_expanded(value) else None

    @property
    def home(self) -> Path:
        return self.place("MELRA_HOME") or self.host.user_home / ".melra"

    @property
    def in_project(self) -> bool:
        return self.client.place is not None and self.client.place.in_project

    def faults(self) -> Iterator[Fault]:
        for name, exists in (("MELRA_POLICY", os.path.exists), ("MELRA_WORKSPACE", os.path.isdir)):
            if (path := self.place(name)) and not exists(path):
                what = f"sets {name} to {self.variables[name]}, which is not there"
                yield Fault("fail", what, "by_choice" if name == "MELRA_WORKSPACE" else "no")
        if fault := self._program_fault():
            yield fault
        if self.argv[1:2] == ["connect"]:
            # The settings are those of a supervisor that runs elsewhere.
            yield from self._bridge_faults()
            return
        flags, others = _flags(self.argv[1:])
        if fault is None and "serve" not in others:
            yield Fault("fail", "does not run `melra serve`", "safely")
        elif fault is None and {"--http", "--socket"} & {each.partition("=")[0] for each in others}:
            yield Fault(
                "fail", "starts a listener, which does not speak on stdio; use `melra connect` or a URL"
            )
        elif fault is None and others != ["serve"]:
            # A value is not shown, since it may be a secret.
            named = [each.partition("=")[0] for each in others if each.startswith("--")]
            yield Fault(
                "fail", f"has an argument that `melra serve` refuses{f' ({named[0]})' if named else ''}"
            )
        yield from self._settings_faults(flags)

    def _bridge_faults(self) -> Iterator[Fault]:
        names_socket = any(each.partition("=")[0] == "--socket" for each in self.argv)
        if not (names_socket or self.variables.get("MELRA_SOCKET")):
            yield Fault("warn", "runs `melra connect` with neither `--socket` nor MELRA_SOCKET")

    def _is_expanded(self, value: str) -> bool:
        return self.client.expands and bool(EXPANDED.search(value))

    def _program_fault(self) -> Fault | None:
        if not self.argv:
            return Fault("fail", "has no command", "safely")
        program, search_path = self.argv[0], self.variables.get("PATH")
        if self._is_expanded(program):
            return Fault("warn", f"runs {program}, which only the client can resolve, so it was not checked")
        if "/" not in program:
            is_literal = search_path is not None and not EXPANDED.search(search_path)
            found = shutil.which(program, path=search_path) if is_literal else self.host.program(program)
            if found is None:
                return Fault("fail", f"runs {program}, which is not on PATH", "safely")
        elif not os.path.exists(found := str(self.host.workspace / program)):
            return Fault("fail", f"runs {program}, which is missing", "safely")
        elif not shutil.which(found):
            return Fault("fail", f"runs {program}, which is not executable", "safely")
        try:
            content = files.read(Path(found)) or b""
        except MelraError:
            content = b""
        if _ENTRY_POINT in content:
            return None
        if b"melra" in content or any("melra" in word for word in self.argv):
            return Fault(
                "warn", f"runs {program}, which may start MELRA, but is not its program", "by_choice"
            )
        return Fault("fail", f"runs {program}, which is not MELRA", "by_choice")

    def _settings_faults(self, flags: argparse.Namespace) -> Iterator[Fault]:
        unknown = [name for name in PLACES if self.variables.get(name) and not self.place(name)]
        unknown += [name for name in _SWITCHES if self._is_expanded(self.variables.get(name, ""))]
        try:
            settings = self._settings(flags, without=unknown)
        except MelraError as error:
            # Unless the entry names it, the workspace is only where the doctor happens to run.
            is_ours = error.code.startswith("workspace_") and not self.place("MELRA_WORKSPACE")
            status: Literal["warn", "fail"] = "warn" if unknown or is_ours else "fail"
            yield Fault(status, f"has settings that do not load: {str(error).removesuffix('.')}")
            return
        if settings.policy.unhinged:
            yield Fault("warn", "runs MELRA with no policy, no approvals and no sandbox")
        elif settings.policy.sandbox.backend == "none":
            yield Fault("warn", "has a policy that turns the sandbox off")
        if unknown:
            yield Fault("warn", f"has a {unknown[0]} that only the client can resolve, so it was not checked")
        if self.place("MELRA_WORKSPACE") and self.host.user_home.resolve().is_relative_to(settings.workspace):
            yield Fault("warn", "has a workspace that holds your whole home folder", "by_choice")

    def _settings(self, flags: argparse.Namespace, *, without: list[str]) -> Settings:
        """Nothing of the doctor's own shell counts, since the client may be started from another."""
        environment = {name: value for name, value in self.variables.items() if name not in without}
        environment |= {name: str(path) for name in PLACES if (path := self.place(name))}
        environment["MELRA_HOME"] = str(self.home)
        is_on(environment, "MELRA_HARNESS_TOOLS")
        is_named = environment.get("MELRA_WORKSPACE") or home_policy(environment)[0].workspace_root
        workspace = None if is_named else str(self.host.workspace)
        return load_settings(
            environment, mode=flags.mode, unsafe_local=flags.unsafe_local, workspace=workspace
        )


def _flags(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The flags that `melra serve` takes, and every other argument."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--mode")
    parser.add_argument("--unsafe-local", "--unhinged", action="store_true")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--log-format", choices=("text", "json"))
    try:
        return parser.parse_known_args(arguments)
    except argparse.ArgumentError:
        return parser.parse_args([]), arguments
