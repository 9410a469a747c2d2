"""Small definitions, and the command line's way to run them."""

from itertools import pairwise

from tests.support.commands import printed
from tests.support.installing import CHECKOUT
from tests.support.site import file, request

EXAMPLES = CHECKOUT / "examples/workflows"


def definition(*nodes, name="flow"):
    """Each node depends on the one before, unless it says otherwise."""
    chained = [{"dependsOn": [before["id"]], **node} for before, node in pairwise(nodes)]
    return {"schemaVersion": "1.0.0", "id": name, "version": 1, "name": name, "nodes": [nodes[0], *chained]}


def step(name, operation):
    return {"id": name, "type": "operation", "request": request(operation)}


def question(name="ask", **fields):
    return {"id": name, "type": "human_input", "prompt": "Which?", **fields}


def checkpoint(name="saved"):
    return {"id": name, "type": "checkpoint"}


def ask_and_write(path):
    write = step("write", file("write", path, content="{{output:ask:value}}"))
    return definition(question(), write, name=f"write-{path}")


def planned(site, flow):
    return printed(site.cli("workflow", "plan", stdin=flow))["id"]


def advanced(site, run_id, *flags, exit_code=0):
    return printed(site.cli("workflow", "advance", run_id, *flags), exit_code)["run"]


def approving(challenge):
    return {name: challenge[name] for name in ("approvalId", "phrase")}


def approval_flag(challenge):
    return "--approval", f"{challenge['approvalId']}:{challenge['phrase']}"
