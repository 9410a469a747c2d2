"""Tell the operator that a task needs them, by the command that the policy names."""

import json
import logging
import os
import re
import signal
import subprocess
import time
from collections import OrderedDict, deque
from contextlib import suppress

import trio

from melra.contract.canonical import JsonObject
from melra.contract.states import Status
from melra.contract.task import Task
from melra.contract.visible import visible
from melra.kernel.governance import Governance
from melra.kernel.settings import Settings

_log = logging.getLogger(__name__)

SUMMARY_ARGUMENT = "{summary}"
MAX_PER_MINUTE = 20
_PATIENCE_SECONDS = 15.0
_LOOK_SECONDS = 0.1
_WORD_CHARS = 120
_REMEMBERED = 1000
# What it takes to reach a desktop, a terminal or a webhook. Any other variable may be a secret.
_PASSED = re.compile(
    "HOME|USER|LOGNAME|LANG|LC_.*|TZ|(WAYLAND_)?DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|XDG_RUNTIME_DIR"
    "|TMUX|MELRA_HOME|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)"
)


class Notifier:
    def __init__(self, governance: Governance, nursery: trio.Nursery) -> None:
        self._governance = governance
        self._nursery = nursery
        # For each occasion, whether it has been told of, or is put off.
        self._told: OrderedDict[str, bool] = OrderedDict()
        self._lately: dict[str, deque[float]] = {}

    def tell(self, task: Task, *, not_yet: bool = False) -> None:
        """It never fails and never waits: the task is in the inbox whatever becomes of this."""
        needs_a_person = task.status in (Status.AWAITING_APPROVAL, Status.RECOVERY_REQUIRED)
        if self._governance.policy.notify_command and needs_a_person and not self._told.get(_occasion(task)):
            self._told[_occasion(task)] = not not_yet
            if len(self._told) > _REMEMBERED:
                self._told.popitem(last=False)
            if not not_yet:
                self._run(task)

    def catch_up(self, task: Task) -> None:
        """For a task that a standing approval covered when it was planned, and no longer does."""
        if _occasion(task) in self._told:
            self.tell(task)

    def _run(self, task: Task) -> None:
        lately = self._lately.setdefault(task.owner, deque(maxlen=MAX_PER_MINUTE))
        if len(lately) == MAX_PER_MINUTE and time.monotonic() - lately[0] < 60:
            _log.info("task %s was not announced: %s has had its share this minute", task.id, task.owner)
            return
        lately.append(time.monotonic())
        try:
            self._nursery.start_soon(_reap, _start(self._governance.settings, _event(task)))
        except (OSError, ValueError) as error:
            _log.error("the notify command did not start: %s", error)


def _occasion(task: Task) -> str:
    return f"{task.id} {task.status} {task.approval and task.approval.approval_id}"


def _word(text: str) -> str:
    """It means nothing to a shell, to markup or to tmux, wherever the operator's command passes it."""
    return re.sub(r"[^\w./:+-]", "_", visible(text[:_WORD_CHARS], keep=""))


def _event(task: Task) -> JsonObject:
    verb = "approve" if task.status == Status.AWAITING_APPROVAL else "resolve"
    # Joined, so that the agent's text cannot start a word, and so pass for an option.
    what = _word(f"{task.capability}:{task.target}")
    return {
        "event": task.status.value,
        "taskId": task.id,
        "workspace": task.workspace,
        "owner": task.owner,
        "capability": task.capability,
        "target": task.target,
        "reason": task.hold.reason if task.hold else task.error or task.policy_decision.reason,
        "summary": f"MELRA: {what} by {_word(task.owner)} needs you. Run: melra {verb} {task.id[:8]}",
    }


def _start(settings: Settings, event: JsonObject) -> subprocess.Popen[bytes]:
    policy = settings.policy
    # Only a whole argument is replaced, so that no agent's text can become part of a shell's script.
    argv = [event["summary"] if each == SUMMARY_ARGUMENT else each for each in policy.notify_command or ()]
    secret = {credential.source.env for credential in policy.credentials.values()}
    environment = {
        name: value
        for name, value in settings.environment.items()
        # A proxy's address can hold a password.
        if _PASSED.fullmatch(name) and name not in secret and not re.search("://.*@", value)
    }
    environment |= {"PATH": settings.path_outside_workspace, "PWD": "/", "MELRA_TASK_ID": event["taskId"]}
    with open(os.memfd_create("event"), "w+") as stdin:
        print(json.dumps(event), file=stdin, flush=True)
        stdin.seek(0)
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            argv, stdin=stdin, stdout=quiet, stderr=quiet, env=environment, cwd="/", start_new_session=True
        )


async def _reap(process: subprocess.Popen[bytes]) -> None:
    """If the supervisor stops first, the command is left to finish."""
    with trio.move_on_after(_PATIENCE_SECONDS) as waiting:
        while process.poll() is None:  # noqa: ASYNC110  # It takes no descriptor, and so cannot fail.
            await trio.sleep(_LOOK_SECONDS)
    if waiting.cancelled_caught:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if code := process.wait():
        _log.error("the notify command ended with %s", code)
