"""The tools that only look and wait."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio
from pydantic_core import SchemaError, SchemaValidator, core_schema

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.mesh import arguments
from melra.mesh.arguments import Arguments
from melra.mesh.mesh import Mesh
from melra.mesh.panes import SETTLED, Agent, find_agent

_LONGEST_PLAIN_WAIT_MS = 120_000
_OUTPUT_SECONDS = 0.25
_OUTPUT_LINES = 1000
_NOTHING = "(no output)"


def query(method: str, **names: str) -> Callable[[Mesh, Arguments], Awaitable[JsonObject | str]]:
    """`names` gives the tool's argument for each of the method's parameters."""

    async def call(mesh: Mesh, asked: Arguments) -> JsonObject | str:
        given = {parameter: getattr(asked, name) for parameter, name in names.items()}
        found = await mesh.panes.query(method, {name: value for name, value in given.items() if value})
        return (found["text"] or _NOTHING) if "text" in found else found

    return call


async def read_agent(mesh: Mesh, asked: arguments.ReadAgent) -> str:
    agent = find_agent(await mesh.lookout.look(), asked.target)
    return await mesh.panes.read(agent.pane_id, asked.source, asked.lines) or _NOTHING


async def read_pane(mesh: Mesh, asked: arguments.ReadPane) -> str:
    return await mesh.panes.read(asked.pane_id, asked.source, asked.lines) or _NOTHING


@contextmanager
def _within(timeout_ms: int, what: str) -> Iterator[None]:
    # However short the limit, there is time to look once.
    with trio.move_on_after(max(timeout_ms / 1000, _OUTPUT_SECONDS)) as waiting:
        yield
    if waiting.cancelled_caught:
        raise MelraError("timeout", f"{what} within {timeout_ms} ms.", "Wait again.")


async def await_status(mesh: Mesh, asked: arguments.AwaitStatus) -> JsonObject:
    async def reached(agents: list[Agent]) -> Agent | None:
        agent = find_agent(agents, asked.target)
        return agent if agent.status == asked.status else None

    with _within(min(asked.timeout_ms, _LONGEST_PLAIN_WAIT_MS), f"It was not {asked.status}"):
        agent = await mesh.lookout.until(reached)
    return await mesh.panes.query("agent.get", {"target": agent.pane_id})


async def await_settled(mesh: Mesh, asked: arguments.AwaitSettled) -> JsonObject:
    return await _first_settled(mesh, [asked], asked.timeout_ms, asked.read_lines)


async def await_any(mesh: Mesh, asked: arguments.AwaitAny) -> JsonObject:
    return await _first_settled(mesh, asked.targets, asked.timeout_ms, asked.read_lines)


async def _first_settled(
    mesh: Mesh, cursors: list[arguments.Cursor], timeout_ms: int, lines: int
) -> JsonObject:
    async def settled(agents: list[Agent]) -> Agent | None:
        errors = []
        for cursor in cursors:
            try:
                agent = find_agent(agents, cursor.target)
            except MelraError as error:
                errors.append(error)
                continue
            if agent.status in SETTLED and (cursor.after_seq is None or agent.seq > cursor.after_seq):
                return agent
        if len(errors) == len(cursors):
            raise errors[0]
        return None

    with _within(timeout_ms, "No agent settled"):
        agent = await mesh.lookout.until(settled)
    output = await mesh.panes.read(agent.pane_id, "visible", lines)
    return {"event": "agent_settled", "agent": agent.shown(), "output": output}


async def await_output(mesh: Mesh, asked: arguments.AwaitOutput) -> JsonObject:
    matches = _regex(asked.match) if asked.regex else lambda line: asked.match in line
    with _within(min(asked.timeout_ms, _LONGEST_PLAIN_WAIT_MS), "No line matched"):
        while True:
            text = await mesh.panes.read(asked.pane_id, asked.source, _OUTPUT_LINES)
            if (line := next(filter(matches, text.split("\n")), None)) is not None:
                break
            await trio.sleep(_OUTPUT_SECONDS)
    envelope = await mesh.panes.query("pane.get", {"pane_id": asked.pane_id})
    where = {
        name: envelope["result"]["pane"].get(name)
        for name in ("pane_id", "workspace_id", "tab_id", "revision")
    }
    read = where | {
        "source": asked.source.replace("-", "_"),
        "format": "text",
        "text": text,
        "truncated": False,
    }
    found = {"pane_id": asked.pane_id, "revision": where["revision"], "matched_line": line, "read": read}
    return envelope | {"result": {"type": "output_matched", **found}}


def _regex(pattern: str) -> Callable[[str], bool]:
    """Rust's dialect, as Herdr's is, in which no pattern takes more than linear time."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        raise MelraError("invalid_regex", "`match` is not a regular expression.", "Correct it.") from None
