"""Definitions in few words, and a client of the workflow engine. Results are in their wire form."""

from contextlib import asynccontextmanager

from melra.contract.workflow import parse_definition
from melra.contract.workflow_run import FINISHED, ApprovalAnswer, Input
from melra.workflows.progress import rebuilt
from melra.workflows.service import Workflows
from tests.support.site import CALLER, Agent, file, request

INFO = {"kind": "system", "action": "info"}


def definition(*nodes, **fields):
    return {"schemaVersion": "1.0.0", "id": "test", "version": 1, "name": "Test", "nodes": [*nodes], **fields}


def node(kind, name, *after, **fields):
    return {"id": name, "type": kind, "dependsOn": [*after], **fields}


def op(name, operation, *after, **fields):
    return node("operation", name, *after, request=request(operation, **fields))


def undo(name, target, operation):
    return node("compensation", name, forNodeId=target, request=request(operation))


def write(path, content="new"):
    return file("write", path, content=content)


def log(word):
    """Adds a word to the file `log`, which starts as `$`, so that each run of it shows."""
    return file("edit", "log", edits=[{"old": "$", "new": f"{word} $"}])


def logged(site):
    return (site.workspace / "log").read_text().split()[:-1]


def statuses(run):
    return {name: state["status"] for name, state in run["nodes"].items()}


def answers(run):
    """A yes to every open challenge."""
    states = run["nodes"].values()
    asked = [each for state in states for each in state.get("approvals", [state.get("approval")]) if each]
    return [{"approvalId": each["approvalId"], "phrase": each["phrase"]} for each in asked]


class Client:
    def __init__(self, kernel, caller=CALLER):
        self.kernel = kernel
        self.workflows = Workflows(kernel, caller)
        # For tasks by their own ids.
        self.direct = Agent(kernel)

    async def plan(self, *nodes, **fields):
        planned = await self.workflows.plan(parse_definition(definition(*nodes, **fields)))
        return planned.present(with_phrase=True)

    async def advance(self, run, approvals=(), inputs=None, **options):
        given = [
            Input.model_validate({"nodeId": name, "value": each}) for name, each in (inputs or {}).items()
        ]
        approved = [*map(ApprovalAnswer.model_validate, approvals)]
        return (await self.workflows.advance(run["id"], approved, given, **options)).present()

    async def go(self, run, approvals=(), inputs=None):
        await self.advance(run, approvals, inputs, until_blocked=True)
        return await self.status(run)

    async def finish(self, run, inputs=None):
        """Approves whatever asks."""
        run = await self.go(run, answers(run), inputs)
        while answers(run):
            run = await self.go(run, answers(run), inputs)
        return run

    async def status(self, run):
        """As it is stored, which must be what its events add up to."""
        stored = await self.workflows.status(run["id"])
        # Another process may have appended more since.
        assert rebuilt(await self.workflows.events_after(run["id"], 0, stored.state_version)) == stored
        return stored.present(with_phrase=True)


@asynccontextmanager
async def client(site, **options):
    async with site.kernel(**options) as agent:
        yield Client(agent.kernel)


async def play(kernel, note, nodes, inputs=None, advances=100):
    """Plans the site's one run if there is none, and takes it as far as it goes."""
    player = Client(kernel)
    earlier = await player.workflows.latest()
    run = await player.status(earlier[0].to_json()) if earlier else await player.plan(*nodes)
    for _ in range(advances):
        run = (await player.advance(run, answers(run), inputs, until_blocked=True))["run"]
        if run["status"] in (*FINISHED, "recovery_required"):
            break
    note("run", await player.status(run))
