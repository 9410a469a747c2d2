"""What the other examples share: plan a request, ask a person if the policy says to, and run it."""

import json
import sys

from melra import SyncMelraClient
from melra.client.types import Execution, Task, TaskRequest


def agrees(what: object) -> bool:
    # As JSON, so that nothing in it can steer the terminal.
    return input(f"{json.dumps(what)}\nAllow? [y/N] ").strip().lower() == "y"


def attempt(melra: SyncMelraClient, request: TaskRequest) -> Execution:
    plan = melra.plan(request)
    task: Task = plan
    question: object = plan["contract"]["operation"]
    while True:
        if task["status"] == "awaiting_approval" and not agrees(question):
            melra.cancel(task["id"])
            sys.exit("Declined.")
        done = melra.execute(task["id"], task.get("approval"))
        if done["task"]["status"] != "awaiting_approval":
            return done
        # It changed a protected file, and MELRA holds its changes until someone has seen them.
        task, question = done["task"], done.get("diff")


def perform(melra: SyncMelraClient, request: TaskRequest) -> Execution:
    """Only `verified_success` means done. A denial or a failure is a result, not an exception."""
    done = attempt(melra, request)
    if (task := done["task"])["status"] != "verified_success":
        sys.exit(f"{task['status']}: {task.get('advice') or task.get('error')}")
    return done
