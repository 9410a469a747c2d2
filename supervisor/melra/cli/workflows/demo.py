"""`melra demo durable-core`. Each step is a new process, and each line reports what it has just checked."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

from melra.cli import shell
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError

_PATH, _CONTENT = "restart-safe.txt", "written once\n"
_WRITE = {"kind": "file", "action": "write", "path": _PATH, "content": _CONTENT}
DEFINITION = {
    "schemaVersion": "1.0.0",
    "id": "restart-safe",
    "version": 1,
    "name": "Survive a restart between any two steps",
    "nodes": [
        {
            "id": "inspect",
            "type": "operation",
            "request": {"goal": "Describe this host", "operation": {"kind": "system", "action": "info"}},
        },
        {
            "id": "write",
            "type": "operation",
            "dependsOn": ["inspect"],
            "request": {"goal": "Write a file, once", "operation": _WRITE},
        },
        {"id": "checkpoint", "type": "checkpoint", "dependsOn": ["write"]},
    ],
}


class DurableCore:
    def __init__(self, workspace: Path, environment: Mapping[str, str]) -> None:
        self._file, self._environment = workspace / _PATH, environment
        self._steps: list[JsonObject] = []

    def run(self) -> None:
        if shell.for_a_person():
            print("A workflow of three nodes. Every line is a new process, which has only the store.\n")
        run = self._melra("workflow", "plan", given=json.dumps(DEFINITION))
        self._check(run, run["status"] == "planned", "planned; nothing has run")
        advance = ("workflow", "advance", run["id"])

        run = self._melra(*advance)["run"]
        self._check(run, run["nodes"]["inspect"]["status"] == "verified_complete", "the read is verified")

        run = self._melra(*advance)["run"]
        waits = run["status"] == "awaiting_approval" and not self._file.exists()
        self._check(run, waits, "the write waits for approval; there is no file yet")

        asked = run["nodes"]["write"]["approval"]
        run = self._melra(*advance, "--approval", f"{asked['approvalId']}:{asked['phrase']}")["run"]
        is_written = self._file.exists() and self._file.read_text() == _CONTENT
        self._check(run, is_written, "approved with the last process's challenge, and written")

        # Were the write to run again, the file would come back.
        self._file.unlink()
        run = self._melra(*advance)["run"]
        self._check(run, run["status"] == "verified_complete", "the checkpoint is saved")

        again = self._melra(*advance)["run"]
        receipts = self._melra("inspect", asked["taskId"])["receipts"]
        once = again == run and not self._file.exists() and len(receipts) == 1
        self._check(again, once, "advanced again, nothing runs twice; the write has one receipt")
        if not shell.for_a_person():
            shell.print_json({"demo": "durable-core", "steps": self._steps, "run": run})

    def _melra(self, *arguments: str, given: str = "") -> JsonObject:
        done = subprocess.run(
            [*shell.MELRA, *arguments],
            input=given,
            env=self._environment,
            capture_output=True,
            encoding="utf-8",
        )
        if not done.stdout:
            said = done.stderr.strip().removeprefix("melra: ") or f"Its exit code is {done.returncode}."
            raise MelraError("demo_failed", f"A step failed. {said}", "`melra doctor` checks this host.")
        return dict(json.loads(done.stdout))

    def _check(self, run: JsonObject, held: bool, text: str) -> None:
        if not held:
            faults = "".join(f" {node['error']}." for node in run["nodes"].values() if "error" in node)
            cause = f"This did not hold: {text}. The run is {run['status']}.{faults}"
            raise MelraError("demo_failed", cause, "`melra doctor` checks this host.")
        self._steps.append({"checked": text, "status": run["status"], "stateVersion": run["stateVersion"]})
        if shell.for_a_person():
            print(f"   ok  {run['stateVersion']:>2} events  {run['status']:<17}  {text}", flush=True)
