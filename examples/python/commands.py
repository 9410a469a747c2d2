"""Run a command to its end. Then start a job, talk to it, and stop it."""

from asking import perform

from melra import SyncMelraClient
from melra.client.types import TerminalOperation

with SyncMelraClient() as melra:
    init: TerminalOperation = {"kind": "terminal", "action": "run", "command": "git", "args": ["init", "-q"]}
    ran = perform(melra, {"goal": "Make a repository", "operation": init})
    print("git exited with", ran["output"]["exitCode"])

    cat: TerminalOperation = {"kind": "terminal", "action": "start", "command": "cat", "interactive": True}
    job = perform(melra, {"goal": "Start an echo", "operation": cat})["output"]["jobId"]

    send: TerminalOperation = {"kind": "terminal", "action": "send", "jobId": job, "input": "ping"}
    perform(melra, {"goal": "Talk to it", "operation": send})

    # `pollMs` waits for output. To get only what is new next time, pass the result's `cursor`.
    listen: TerminalOperation = {"kind": "terminal", "action": "output", "jobId": job, "pollMs": 30_000}
    print("The job said", perform(melra, {"goal": "Listen", "operation": listen})["output"]["stdout"].strip())

    perform(melra, {"goal": "Stop it", "operation": {"kind": "terminal", "action": "stop", "jobId": job}})
