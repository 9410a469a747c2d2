"""`melra mesh`"""

import os
from typing import TYPE_CHECKING

from cyclopts import App

from melra.cli import shell, tables
from melra.contract.canonical import JsonObject

if TYPE_CHECKING:
    from melra.kernel.settings import Settings

mesh = App(name="mesh", help="Let one agent direct others, in tmux or Herdr.")


@mesh.command
def serve() -> None:
    """Serve the mesh's tools to a coordinating agent, as MCP on stdio."""
    import trio

    from melra.cli import opening
    from melra.serve.logs import configure_logs

    configure_logs("text", listening=False)
    trio.run(_serve, opening.settings())


async def _serve(settings: "Settings") -> None:
    from melra.serve.sdk import load_sdk

    load_sdk()
    from melra.cli.serve import serve_until_signalled
    from melra.mesh.mesh import open_mesh
    from melra.mesh.peers import Peer
    from melra.mesh.server import build_server

    async with open_mesh(settings, Peer.at_stdin) as opened:
        await serve_until_signalled(build_server(opened))


@mesh.command
def status() -> None:
    """Show the controllers and their agents, and who is waiting for what."""
    import trio

    from melra.kernel.caller import Caller
    from melra.mesh.overview import overview

    found = trio.run(overview, os.environ, Caller.local().owner)
    if shell.for_a_person():
        _show(found)
    else:
        shell.print_json(found)


def _show(found: JsonObject) -> None:
    for each in found["controllers"]:
        lease = "its lease has expired" if each["expired"] else f"renewed {tables.age(each['renewedAt'])}"
        print(
            shell.visible(f"Controller {each['controllerId']}: {lease}, for {each['authorityRef']}", keep="")
        )
    if not (lanes := found["lanes"]):
        print("No agent is leased.")
        return
    print()
    tables.print_table(("AGENT", "ROLE", "ENFORCED", "STATUS", "WAITING FOR"), map(_row, lanes), status=3)
    if writers := [each for each in lanes if each["leaseType"] == "writer"]:
        print()
        rows = ((each["agentName"], each["branch"], ", ".join(each["ownedScopes"])) for each in writers)
        tables.print_table(("WRITER", "BRANCH", "OWNS"), rows)


def _row(lane: JsonObject) -> tuple[str, ...]:
    since = f" (handed {tables.age(lane['handoff']['createdAt'])})" if "handoff" in lane else ""
    waiting = f"{lane['waitingFor']}: {lane['to']}{since}"
    return lane["agentName"], lane["leaseType"], "yes" if lane["enforced"] else "no", lane["status"], waiting
