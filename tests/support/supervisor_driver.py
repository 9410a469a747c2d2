"""Forks a real supervisor for each order on stdin, and signals it at a chosen step.

The steps are found by wrapping the database's commits and the exchange with executors; the product
has no switch for this. Forking saves each supervisor the time that its imports take.
"""

import ctypes
import fcntl
import json
import os
import sqlite3
import sys
import traceback
from contextlib import suppress

import trio

from melra.contract.errors import MelraError
from melra.contract.request import parse_request
from melra.contract.wire import Wire
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel
from melra.sandbox.channel import Channel
from melra.store.postgres.database import PostgresDatabase
from melra.store.sqlite import SqliteDatabase
from melra_executors.pipe import HEADER_BYTES
from tests.support.site import CALLER, Agent
from tests.support.workflows import play

PR_SET_CHILD_SUBREAPER = 36
NEWEST_TASK = """
    SELECT status, state FROM tasks LEFT JOIN change_sets ON task_id = id ORDER BY tasks.rowid DESC LIMIT 1
"""


class Steps:
    def __init__(self, order):
        self._order = order
        self._log = os.open(order["log"], os.O_WRONLY | os.O_APPEND)
        self._count = 0
        self._stage = None
        self.counting = order["from_start"]

    def note(self, kind, value):
        os.write(self._log, json.dumps([kind, value]).encode() + b"\n")

    def follow_stage(self, connection):
        if self._order["stage"]:
            earlier, self._stage = self._stage, connection.execute(self._order["stage"]).fetchone()
            if earlier not in (None, self._stage):
                self._count, self.counting = 0, True

    def reach(self, name):
        if not (self.counting and name.startswith(tuple(self._order["only"] or [""]))):
            return
        self._count += 1
        if self._order["at"] in (self._count, name):
            self.counting = False
            self.note("signalled", name)
            os.kill(os.getpid(), self._order["signal"])


def _state(connection):
    is_sqlite = isinstance(connection, sqlite3.Connection)
    if is_sqlite and not connection.execute("SELECT 1 FROM sqlite_schema WHERE name = 'tasks'").fetchone():
        return []
    return filter(None, connection.execute(NEWEST_TASK).fetchone() or ())


def _wrap(steps):
    writes = {kind: kind.write for kind in (SqliteDatabase, PostgresDatabase)}
    send_frames, receive = Channel.send_frames, Channel.receive

    async def wrapped_write(self, work, *, durable):
        def watched(connection):
            result, state = work(connection), " ".join(_state(connection))
            steps.follow_stage(connection)
            steps.reach(f"committing {state}")
            return result, state

        result, state = await writes[type(self)](self, watched, durable=durable)
        steps.note("committed", [state, durable])
        steps.reach(f"committed {state}")
        return result

    async def wrapped_send(self, frames):
        kind = json.loads(frames[HEADER_BYTES:][: int.from_bytes(frames[:4], "big")])["type"]
        # Noted first, and outside the workspace, so that neither a kill nor a discard can hide a run.
        steps.note("sent", kind)
        await send_frames(self, frames)
        steps.reach(f"sent {kind}")

    async def wrapped_receive(self, *expected):
        reply = await receive(self, *expected)
        steps.reach(f"received {reply[0]}")
        return reply

    SqliteDatabase.write = PostgresDatabase.write = wrapped_write
    Channel.send_frames, Channel.receive = wrapped_send, wrapped_receive


def _wait_at(gate, steps):
    steps.note("waiting", True)
    with open(gate) as closed:
        fcntl.flock(closed, fcntl.LOCK_SH)


async def _supervise(order, steps):
    if order["gate"] and order["from_start"]:
        _wait_at(order["gate"], steps)
    async with open_kernel(load_settings(order["environment"], unsafe_local=order["unsafe_local"])) as kernel:
        if order["gate"] and not order["from_start"]:
            _wait_at(order["gate"], steps)
        steps.counting |= not (order["from_start"] or order["stage"])
        if order["workflow"] is not None:
            await play(kernel, steps.note, **order["workflow"])
        task = order["task"]
        if order["request"]:
            task = (await kernel.plan(parse_request(order["request"]), CALLER))[0].present(with_phrase=True)
            steps.note("planned", task)
        for _ in range(order["executes"] if task else 0):
            task = (await Agent(kernel).execute(task))["task"]
            steps.note("executed", task)


def _run(order):
    steps = Steps(order)
    _wrap(steps)
    try:
        trio.run(_supervise, order, steps)
    except MelraError as error:
        steps.note("refused", {"code": error.code, "cause": error.cause, "fix": error.fix})
    except BaseException:
        steps.note("traceback", traceback.format_exc())
    finally:
        os._exit(0)


def _build(model):
    model.model_rebuild()
    for each in model.__subclasses__():
        _build(each)


def main():
    # Executors that outlive their supervisor become children of this process, where a test finds them.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _build(Wire)
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        # Only now, so that a process id stays good until the next order.
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        pid = os.fork()
        if pid == 0:
            _run(json.loads(line))
        print(pid, flush=True)


if __name__ == "__main__":
    main()
