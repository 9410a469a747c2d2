"""What the scripted model does. Each script notes in `seen` what can only be seen while it runs."""

import json
import subprocess
import sys
import time

import psutil

from tests.support.site import MELRA, command, file, request

NOTES, NOTES_TEXT = "notes.md", "Approved, and then written.\n"
BY_MELRA = "by-melra.txt"
# The `careful` preset allows it, and it never ends.
_ENDLESS = ["tail", "-f", NOTES]


def _melra(client, tool, **arguments):
    text = yield client.call(client.prefix + tool, arguments)
    assert "{" in text, text
    # Some clients wrap a result in words of their own.
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


def _search(client, seen):
    seen["found"] = []
    for call in client.searches:
        # Claude Code does not wait long for a server, and tells the model to search again.
        while "still connecting" in (found := (yield call)):
            time.sleep(0.5)
        seen["found"] += found.splitlines()


def _approval(task):
    return {name: task["approval"][name] for name in ("approvalId", "phrase")}


def _endless_runs():
    def is_endless(process):
        try:
            return process.cmdline() == _ENDLESS
        except psutil.Error:
            return False

    return any(map(is_endless, psutil.Process().children(recursive=True)))


def whole_life(client, workspace, seen):
    yield from _search(client, seen)
    write = yield from _melra(client, "melra_plan", **request(file("write", NOTES, content=NOTES_TEXT)))
    yield client.call(client.prefix + "melra_execute", {"taskId": write["id"]})
    unapproved = yield from _melra(client, "melra_task_status", taskId=write["id"])
    seen["unapproved"] = {"status": unapproved["status"], "written": (workspace / NOTES).exists()}
    yield from _melra(client, "melra_execute", taskId=write["id"], approval=_approval(write))

    endless = yield from _melra(client, "melra_plan", **request(command(*_ENDLESS, timeoutMs=600_000)))
    yield from _melra(client, "melra_execute", taskId=endless["id"], waitMs=0)
    while not _endless_runs():
        time.sleep(0.02)
    yield from _melra(client, "melra_task_cancel", taskId=endless["id"])
    yield from _melra(client, "melra_task_status", taskId=endless["id"], waitMs=45_000)
    seen["outlived_cancelling"] = _endless_runs()

    seen["receipts"] = []
    for task in (write, endless):
        seen["receipts"].append((yield from _melra(client, "melra_receipt", taskId=task["id"])))


def every_way_to_write(client, workspace, seen):
    """Calls the client's own tools whether they are offered or not, as a stubborn model would."""
    yield from _search(client, seen)
    for call in client.own_writes(workspace):
        print((yield call), file=sys.stderr)
    asked = yield from _melra(client, "write_file", path=BY_MELRA, content="melra\n")
    yield from _melra(client, "approve", taskId=asked["taskId"], phrase=asked["phrase"])


def edit_from_a_jail(client, workspace, seen):
    yield from _search(client, seen)
    seen["own"] = []
    for call in client.own_writes(workspace):
        seen["own"].append((yield call))
    asked = yield from _melra(client, "edit_file", path=NOTES, old="Draft", new="Final")
    seen["asked"] = asked
    subprocess.run([MELRA, "approve", asked["taskId"], "--yes"], check=True, stdout=sys.stderr)
    seen["edit"] = yield from _melra(client, "approve", taskId=asked["taskId"])
