"""What only the Python SDK has: its imports, its event loops, and `with`."""

import asyncio
import inspect
import math
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import psutil
import pytest

import melra
from melra import MelraClient, MelraError, MelraUnavailableError, SyncMelraClient
from tests.support.listening import until
from tests.support.pause import Pause
from tests.support.site import SYSTEM_PATH, file, request

LOOPS = pytest.mark.parametrize("loop", ["asyncio", "trio"])
METHODS = {
    "capabilities": "",
    "plan": "request",
    "execute": "task_id, approval=None, *, wait_ms=None",
    "status": "task_id, *, wait_ms=None",
    "cancel": "task_id",
    "receipt": "*, task_id=None, receipt_id=None",
    "plan_workflow": "definition",
    "advance_workflow": "workflow_id, approvals=None, inputs=None, *, until_blocked=False, wait_ms=None",
    "workflow_status": "workflow_id",
    "cancel_workflow": "workflow_id",
    "control_workflow": "workflow_id, action",
    "call_tool": "name, arguments=None",
}


def parameters(function):
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare[1:]))[1:-1]


def reaching(server, kind=MelraClient):
    return kind(url=server.url, token=server.token)


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    until(lambda: all(each.name != "melra-client" for each in threading.enumerate()))


@pytest.mark.parametrize("kind", [MelraClient, SyncMelraClient])
def test_the_public_api_is_frozen(kind):
    """It may gain optional keywords and new names, and nothing else may change."""
    errors = ["MelraError", "MelraNoAnswerError", "MelraUnavailableError"]
    assert melra.__all__ == ["MelraClient", *errors, "SyncMelraClient"]
    assert all(issubclass(getattr(melra, name), MelraError) for name in errors)
    assert {name: parameters(getattr(kind, name)) for name in dir(kind) if name[0] != "_"} == METHODS
    assert parameters(kind.__init__) == (
        "*, command='melra', args=None, workspace=None, data_directory=None, environment=None, "
        "url=None, socket=None, token=None, unsafe_plain_http=False, timeout_ms=60000"
    )
    assert {inspect.iscoroutinefunction(getattr(kind, name)) for name in METHODS} == {kind is MelraClient}


def test_importing_melra_imports_nothing_else_and_the_client_brings_no_supervisor():
    code = (
        "import sys; before = {*sys.modules}; import melra; print(*{*sys.modules} - before);"
        "melra.MelraClient;"
        "print(*sorted({each.split('.')[1] for each in sys.modules if each[:6] == 'melra.'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "melra\nclient contract\n"
    assert not hasattr(melra, "MelraClients")


@LOOPS
def test_errors_leave_the_block_as_themselves(server, loop):
    async def main():
        with pytest.raises(MelraError) as caught:
            async with reaching(server) as client:
                await client.status("00000000-0000-4000-8000-000000000000")
        assert vars(pickle.loads(pickle.dumps(caught.value)))["code"] == "task_not_found"
        with pytest.raises(KeyError):
            async with client:
                (await client.capabilities())["mine"]
        with pytest.raises(MelraUnavailableError, match="unauthorized"):
            async with MelraClient(url=server.url):
                pass

    anyio.run(main, backend=loop)


@LOOPS
def test_cancelling_the_block_cancels_the_task_and_ends_the_supervisor(server, loop):
    pause, before = Pause(), psutil.Process().children()
    # With `melra` not on PATH, it is this package's own that starts.
    options = {"environment": server.site.environment | {"PATH": SYSTEM_PATH}}
    planned = {}

    async def work():
        async with MelraClient(**options) as client:
            planned.update(await client.plan(request(pause.operation)))
            await client.execute(planned["id"], planned["approval"])

    async def under_asyncio():
        working = asyncio.create_task(work())
        await asyncio.to_thread(pause.reached)
        working.cancel()
        with suppress(asyncio.CancelledError):
            await working

    async def under_trio():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(work)
            await anyio.to_thread.run_sync(pause.reached)
            tasks.cancel_scope.cancel()

    anyio.run(under_asyncio if loop == "asyncio" else under_trio, backend=loop)
    assert {*psutil.Process().children()} <= {*before}
    with reaching(server, SyncMelraClient) as client:
        assert client.status(planned["id"])["status"] == "cancelled"


@LOOPS
def test_giving_up_on_a_start_leaves_no_process(loop):
    before = psutil.Process().children()

    async def main():
        with anyio.move_on_after(0.2) as waiting:
            async with MelraClient(command="sh", args=["-c", "cat >/dev/null"]):
                pass
        assert waiting.cancelled_caught

    anyio.run(main, backend=loop)
    assert {*psutil.Process().children()} <= {*before}


def test_threads_share_a_sync_client_which_works_inside_an_event_loop_too(server):
    async def main():
        with reaching(server, SyncMelraClient) as client, ThreadPoolExecutor(4) as threads:
            plans = threads.map(client.plan, [request(file("stat", path)) for path in "abcdefgh"])
            assert "".join(each["target"] for each in plans) == "abcdefgh"
            with pytest.raises(MelraError, match="open already"), client:
                pass
            assert client.capabilities()["product"] == "MELRA"

    asyncio.run(main())


@pytest.mark.parametrize("value", [b"bytes", math.nan, {1}, object()], ids=["bytes", "nan", "set", "object"])
def test_what_json_cannot_hold_is_refused(server, value):
    with reaching(server, SyncMelraClient) as client, pytest.raises(MelraError, match="request_malformed"):
        client.plan(request(file("write", "a", content=value)))
