"""Tell the operator that a task needs them, by the command that the policy names."""

import json
import logging
import os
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
_TARGET_CHARS = 120
_REMEMBERED = 1000


class Notifier:
    def __init__(self, governance: Governance, nursery: trio.Nursery) -> None:
        self._governance = governance
        self._nursery = nursery
        self._told: OrderedDict[str, None] = OrderedDict()
        self._lately: dict[str, deque[float]] = {}

    def tell(self, task: Task) -> None:
        """It never fails and never waits: the task is in the inbox whatever becomes of this."""
        settings = self._governance.settings
        needs_a_person = task.status in (Status.AWAITING_APPROVAL, Status.RECOVERY_REQUIRED)
        if not (settings.policy.notify_command and needs_a_person and self._is_news(task)):
            return
        lately = self._lately.setdefault(task.owner, deque(maxlen=MAX_PER_MINUTE))
        if len(lately) == MAX_PER_MINUTE and time.monotonic() - lately[0] < 60:
            _log.info("task %s was not announced: %s has had its share this minute", task.id, task.owner)
            return
        lately.append(time.monotonic())
        try:
            self._nursery.start_soon(_reap, _start(settings, _event(task)))
        except OSError as error:
            _log.error("the notify command did not start: %s", error)

    def _is_news(self, task: Task) -> bool:
        key = f"{task.id} {task.status} {task.approval and task.approval.approval_id}"
        is_news = key not in self._told
        self._told[key] = None
        if len(self._told) > _REMEMBERED:
            self._told.popitem(last=False)
        return is_news


def _event(task: Task) -> JsonObject:
    verb = "approve" if task.status == Status.AWAITING_APPROVAL else "resolve"
    # Notification daemons and chat services read markup in what they are given.
    target = visible(task.target[:_TARGET_CHARS], keep="").translate(str.maketrans("<>&", "___"))
    return {
        "event": task.status.value,
        "taskId": task.id,
        "workspace": task.workspace,
        "owner": task.owner,
        "capability": task.capability,
        "target": task.target,
        "reason": task.hold.reason if task.hold else task.error or task.policy_decision.reason,
        "summary": f"melra {verb} {task.id[:8]}: {task.owner} {task.capability} {target}",
    }


def _start(settings: Settings, event: JsonObject) -> subprocess.Popen[bytes]:
    policy = settings.policy
    # Only a whole argument is replaced, so that no agent's text can become part of a shell's script.
    argv = [event["summary"] if each == SUMMARY_ARGUMENT else each for each in policy.notify_command or ()]
    secret = {"MELRA_PAYLOAD_KEY", "MELRA_HTTP_TOKEN", *(c.source.env for c in policy.credentials.values())}
    environment = {name: value for name, value in settings.environment.items() if name not in secret}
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
    pidfd = os.pidfd_open(process.pid)
    try:
        with trio.move_on_after(_PATIENCE_SECONDS) as waiting:
            await trio.lowlevel.wait_readable(pidfd)
    finally:
        os.close(pidfd)
    if waiting.cancelled_caught:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if code := process.wait():
        _log.error("the notify command ended with %s", code)
