"""`herdr-agent-control`: handoffs from a coordinator's shell, which never sees the fence."""

import argparse
import gc
import os
import sys
from typing import NoReturn

from melra.cli import shell
from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError, sole_error

_USAGE = """\
usage: herdr-agent-control status
       herdr-agent-control receipts
       herdr-agent-control ask TARGET [OPTION...] -- MESSAGE...
       herdr-agent-control ask-many --request TARGET=MESSAGE... [OPTION...]
       herdr-agent-control collect --receipt TOKEN... [OPTION...]
       herdr-agent-control abandon --receipt TOKEN

options: --mode all|first (not for ask), --timeout-ms N, --read-lines N

AGENT_CONTROL_CONTROLLER_ID names the controller, whose coordinator must be the one to run this.
It exits 0 with the result as JSON, 2 if that lists a handoff as failed or blocked, and 1 on an error."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MelraError("usage", f"{message[0].upper()}{message[1:]}.", "See `herdr-agent-control --help`.")


def _parser() -> _Parser:
    parser = _Parser(add_help=False)
    commands = parser.add_subparsers(dest="command", required=True)
    names = ("status", "receipts", "ask", "ask-many", "collect", "abandon")
    of = {name: commands.add_parser(name, add_help=False, allow_abbrev=False) for name in names}
    of["ask"].add_argument("target")
    of["ask-many"].add_argument("--request", action="append", required=True)
    for name in ("collect", "abandon"):
        of[name].add_argument("--receipt", action="append", required=True, dest="receipts")
    for name in ("ask", "ask-many", "collect"):
        for flag in ("--timeout-ms", "--read-lines"):
            of[name].add_argument(flag, type=int, default=argparse.SUPPRESS)
        if name != "ask":
            of[name].add_argument("--mode", choices=("all", "first"), default="all")
    return parser


def _call_for(words: list[str]) -> tuple[str, JsonObject]:
    parser, end = _parser(), words.index("--") if "--" in words else len(words)
    given, message = vars(parser.parse_args(words[:end])), " ".join(words[end + 1 :]).strip()
    if ((command := given.pop("command")) == "ask") != bool(message):
        parser.error("`ask`, and only that, takes a message after `--`")
    if command == "abandon":
        if len(given["receipts"]) > 1:
            parser.error("`abandon` takes one receipt")
        return "handoff_receipt_abandon", {"receipt": given["receipts"][0]}
    if not command.startswith("ask"):
        return {"status": "lease_inventory", "receipts": "handoff_receipt_list"}.get(
            command, "collect_handoffs"
        ), given
    errands = (
        [(given.pop("target"), message)]
        if message
        else [each.partition("=")[::2] for each in given.pop("request")]
    )
    if not all(text.strip() and target.isprintable() and target[:1] not in "-" for target, text in errands):
        parser.error("each request needs an agent's name and a message")
    return "batch_handoff", given | {
        "requests": [{"target": target, "message": text} for target, text in errands]
    }


async def _call(name: str, given: JsonObject) -> JsonObject | str:
    from melra.cli import opening
    from melra.mesh.arguments import Credentials
    from melra.mesh.controllers import credentials_of_ancestor
    from melra.mesh.mesh import open_mesh
    from melra.mesh.peers import Peer
    from melra.mesh.tools import TOOLS

    if not (controller_id := os.environ.get("AGENT_CONTROL_CONTROLLER_ID")):
        raise MelraError("usage", "AGENT_CONTROL_CONTROLLER_ID is not set.", "Set it to the controller's id.")
    tool, given = TOOLS[f"herdr_{name}"], given | {"controller_id": controller_id}
    async with open_mesh(opening.settings(), Peer.by_descent) as mesh:
        if issubclass(tool.arguments, Credentials):
            given |= await credentials_of_ancestor(mesh, controller_id)
        return await tool.call(mesh, given)


def main() -> int:
    shell.prepare_streams()
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    shell.settle_memory()
    if sys.argv[1:2] in ([], ["-h"], ["--help"]):
        print(_USAGE)
        return 0
    try:
        name, given = _call_for(sys.argv[1:])
        import trio

        result = trio.run(_call, name, given)
    except KeyboardInterrupt:
        return 130
    except Exception as caught:
        if not isinstance(error := sole_error(caught), MelraError):
            error = MelraError("internal_error", f"MELRA failed: {error!r}.", "Please report it.")
        shell.tell(shell.visible(f"agent-control: {error}", keep=""))
        return 1
    shell.print_json(result)
    # Spares Python a last walk over everything.
    gc.freeze()
    return 2 if isinstance(result, dict) and (result.get("failed") or result.get("blocked")) else 0
