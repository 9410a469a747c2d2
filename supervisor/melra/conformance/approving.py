"""Getting the runner's own tasks approved, where only an operator can.

The server names the task, and may name any. So before the runner says yes, it reads the task from the
store that would record the approval, and compares it with what it asked for.
"""

import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import trio

from melra.conformance.peer import Failed, at, quoted, require
from melra.contract.canonical import JsonObject
from melra.contract.documents import parse_json

_YES: Final = "--yes"
# What `melra approve` exits with when it has shown a task and has no terminal to ask on.
_SHOWN: Final = 3
_COMMAND_TIMEOUT_S: Final = 60
_DEFAULTS: Final = {"encoding": "utf8", "recursive": False}
_FILE_EVIDENCE: Final = ("file_exists", "file_absent", "file_hash")


@dataclass(frozen=True)
class Operator:
    # Approves the task whose id is appended.
    argv: Sequence[str]
    environment: Mapping[str, str]
    # How to reach a person, if the command's store may not be the server's.
    ask: Callable[[str], None] | None = None

    async def approve(self, task_id: str, request: JsonObject) -> bool:
        """Whether it is approved by now. If not, a person has been asked."""
        only_as_shown = []
        if _YES in self.argv:
            shown = await self._run([*(word for word in self.argv if word != _YES), task_id])
            if shown.returncode != _SHOWN and self.ask:
                operation = request["operation"]
                self.ask(
                    f"As the server's operator, run `melra --mode enforced approve {task_id}`. "
                    f"Agree only if all that it does is to {operation['action']} {operation['path']}."
                )
                return False
            require(shown.returncode == _SHOWN, f"the task could not be looked at: {_outcome(shown)}")
            question = _question(shown.stdout)
            require(
                _is_ours(at(question, "contract"), task_id, request),
                f"the server named task {task_id}, which is not what the runner planned; it was not approved",
            )
            # The task could change between the look and the yes.
            if isinstance(digest := at(question, "shownDigest"), str) and digest.isalnum():
                only_as_shown = ["--digest", digest]
        done = await self._run([*self.argv, *only_as_shown, task_id])
        require(done.returncode == 0, f"the task could not be approved: {_outcome(done)}")
        return True

    async def _run(self, argv: list[str]) -> subprocess.CompletedProcess[bytes]:
        try:
            with trio.fail_after(_COMMAND_TIMEOUT_S):
                return await trio.run_process(
                    argv, env=self.environment, capture_stdout=True, capture_stderr=True, check=False
                )
        except trio.TooSlowError:
            raise Failed(f"{shlex.quote(argv[0])} did not end in {_COMMAND_TIMEOUT_S} s") from None
        except OSError as error:
            raise Failed(f"{shlex.quote(argv[0])} could not be run ({error.strerror})") from None


def _outcome(done: subprocess.CompletedProcess[bytes]) -> str:
    return f"exit code {done.returncode}, {quoted(done.stderr.decode(errors='replace').strip())}"


def _question(printed: bytes) -> object:
    try:
        return parse_json(printed.decode())
    except ValueError:
        return None


def _is_ours(contract: object, task_id: str, request: JsonObject) -> bool:
    """The goal alone proves nothing, since the server knows it and could plan anything under it."""
    path = request["operation"]["path"]
    evidence = at(contract, "postconditions")
    return (
        at(contract, "taskId") == task_id
        and at(contract, "metadata.goal") == request["goal"]
        and at(contract, "operation") == _DEFAULTS | request["operation"]
        # Through a link, a write would land elsewhere.
        and at(contract, "footprint.write") in (None, [path])
        and at(contract, "hold") is None
        # Other evidence, and reconciliation, can send requests.
        and at(contract, "executionGuarantee") == "at-most-once"
        and isinstance(evidence, list)
        and all(at(each, "type") in _FILE_EVIDENCE and at(each, "path") == path for each in evidence)
    )
