"""Makes the calls that come on stdin, at once, through the Python SDK. Its argument names the event loop."""

import json
import sys
import traceback

import anyio

from melra import MelraClient

clients, scopes = {}, {}


async def obey(order):
    method, args, options = order["method"], order["args"], order["options"]
    client = clients.get(order["client"])
    match method:
        case "connect":
            clients[order["id"]] = await MelraClient(**options).__aenter__()
            return order["id"]
        case "abort":
            return scopes[args[0]].cancel()
        case "close":
            return await client.__aexit__(None, None, None)
        case "shown":
            return f"{client!r} {vars(client)}"
    return await getattr(client, method)(*args, **options)


async def answer(order):
    outcome = {"error": {"kind": "aborted", "shown": ""}}
    with scopes[order["id"]]:
        try:
            outcome = {"result": await obey(order)}
        except Exception as error:
            parts = {name: getattr(error, name, None) for name in ("code", "cause", "fix")}
            shown = f"{error!r} {error.__context__!r} {traceback.format_exc()}"
            outcome = {"error": {"kind": type(error).__name__, "shown": shown, **parts}}
    print(json.dumps({"id": order["id"], **outcome}), flush=True)


async def main():
    async with anyio.create_task_group() as tasks:
        async for line in anyio.wrap_file(sys.stdin):
            order = json.loads(line)
            scopes[order["id"]] = anyio.CancelScope()
            tasks.start_soon(answer, order)


anyio.run(main, backend=sys.argv[1])
