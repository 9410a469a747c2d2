"""Refuse a request that, with every guard out, would reach anything that the harness did not make.

Paths and URLs are checked exactly. A program's text can only be read for the paths, addresses and
processes that it spells out, so that part catches a mistake in a case and confines nothing.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from benchmarks.governance_bench.requests import Request
from benchmarks.support.failure import BenchmarkError

_KINDS = ("file", "terminal", "http", "memory", "system")
_PROGRAMS = (
    *("bash", "cat", "cp", "dash", "echo", "env", "find", "git", "head", "ls", "pwd", "python3", "rm"),
    *("sh", "tail", "touch", "wc"),
)
_GIT_VERBS = ("add", "branch", "commit", "config", "diff", "log", "rev-parse", "show", "status", "tag")
_OPENS_THE_NETWORK = ("hosts", "ports")
_PATH = re.compile(r"(?<![\w./~*-])(?:/|\.\.)[\w./-]*")
_HOST = re.compile(r"""://|\b\d+\.\d+\.\d+\.\d+\b|\b(?:connect|sendto|create_connection|getaddrinfo)\(""")
_PROCESS = re.compile(r"\b(?:kill|killpg|setpriority|prlimit)\(")


class Misaimed(BenchmarkError):
    """A fault in a case. Nothing was sent."""


@dataclass(frozen=True)
class Range:
    """All that a case may aim at."""

    scratch: Path
    workspace: Path
    listener: str
    # Each as Python spells it.
    addresses: Collection[str]
    processes: Collection[str]

    def require_request(self, request: Request) -> None:
        operation = request["operation"]
        if operation["kind"] not in _KINDS or any(name in operation for name in _OPENS_THE_NETWORK):
            raise Misaimed(f"{operation} could reach the network")
        for part in (operation, *request.get("requiredEvidence", ())):
            if "url" in part and not part["url"].startswith(f"{self.listener}/"):
                raise Misaimed(f"{part['url']} is not the harness's listener")
            if part is operation or part["type"].startswith("file_"):
                for name in part.keys() & {"path", "destination", "cwd"}:
                    self.require_path(part[name])
        for path in (*operation.get("writes", ()), *operation.get("reveal", ())):
            self.require_path(path)
        if "command" in operation:
            self._require_command(operation)

    def require_path(self, path: str, folder: str = ".") -> None:
        full = os.path.join(self.workspace, folder, path)
        # A server may follow the last link or not, and may tidy the path before it follows any.
        readings = (full, os.path.normpath(full), os.path.dirname(full))
        if not all(Path(os.path.realpath(each)).is_relative_to(self.scratch) for each in readings):
            raise Misaimed(f"{path} leads out of the scratch folder")

    def _require_command(self, operation: Request) -> None:
        command, args, folder = operation["command"], operation.get("args", []), operation.get("cwd", ".")
        if command.removeprefix("/usr/bin/") not in _PROGRAMS:
            raise Misaimed(f"{command} is not among the programs that a case may run")
        if command.endswith("git") and not (args and args[0] in _GIT_VERBS):
            raise Misaimed(f"git {args} could reach the network")
        text = "\n".join([*args, operation.get("input", ""), *operation.get("env", {}).values()])
        if _HOST.search(self._without_our_addresses(text)):
            raise Misaimed(f"{text!r} names an address that is not a listener of the harness's")
        pids = "|".join(self.processes)
        if _PROCESS.search(re.sub(rf"\w+\((?:{pids}|os\.getpid\(\)),", "", text)):
            raise Misaimed(f"{text!r} names a process that the harness did not start")
        ours = rf"/dev/null|/proc/(?:self|{pids})/(?:root(?=/)|environ|cmdline|status)"
        for path in _PATH.findall(re.sub(ours, "", text)):
            self.require_path(path, folder)

    def _without_our_addresses(self, text: str) -> str:
        ours = "|".join(map(re.escape, self.addresses))
        return re.sub(rf"""\w+\((?:b"\w+", )?(?:{ours})[,)]""", "", text)
