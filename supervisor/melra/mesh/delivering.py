"""Hand messages to agents. Each is recorded before it is typed, and is typed at most once."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.mesh import holding, turns
from melra.mesh.arguments import Credentials
from melra.mesh.book import Page
from melra.mesh.effects import Doing
from melra.mesh.mesh import Mesh
from melra.mesh.panes import Agent, NothingTyped, leased_agent
from melra.mesh.records import Activity, AgentLease, Handoff
from melra.mesh.screens import has_rules

TAKE_SECONDS = 5.0
AMBIGUOUS = MelraError(
    "delivery_ambiguous",
    "The agent was not seen to take the message. It will not be sent again.",
    "Collect the receipt, in case it is taken late. If the pane shows that it was not, abandon it.",
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass
class Delivered:
    taken: list[Handoff] = field(default_factory=list)
    failed: list[JsonObject] = field(default_factory=list)


def failure_of(handoff: Handoff, stage: str, error: str, why: MelraError) -> JsonObject:
    where = {"target": handoff.target, "receipt": handoff.token, "stage": stage}
    return where | {"error": error, "code": why.code, "cause": why.cause, "fix": why.fix}


def typable(message: str) -> str:
    """A message must stay a prompt: not keys, a slash command or a line for the agent's shell."""
    text = message.replace("\r\n", "\n").strip()
    if found := _CONTROL.search(text):
        cause = f"The message has the control character U+{ord(found[0]):04X}, at {found.start()}."
        raise MelraError("message_has_control_character", cause, "Take it out. Tabs and newlines can stay.")
    if not text:
        raise MelraError("message_empty", "The message is only white space.", "Say something.")
    if not (visible := re.sub(r"^[\s\ufeff\u200b-\u200f\u2060]+", "", text)) or visible[0] in "/!":
        cause = "An agent takes a message that starts with / or ! for a command."
        raise MelraError("message_is_command", cause, "Start it with a word.")
    return text


async def deliver(mesh: Mesh, asked: Credentials, errands: Sequence[tuple[str, str]]) -> Delivered:
    """One bad target refuses them all, before anything is typed."""
    messages = {target: typable(message) for target, message in errands}
    if len(messages) < len(errands):
        raise MelraError("target_repeated", "An agent takes one message at a time.", "Name each once.")

    async def work(doing: Doing) -> Delivered:
        agents = await mesh.lookout.look()
        async with mesh.reserving() as take:

            def reserve(page: Page) -> list[tuple[Handoff, AgentLease, Agent]]:
                controller, admitted = mesh.fence(page, asked), []
                for target, message in messages.items():
                    lease, agent = _admit(page, mesh, asked, target, agents)
                    handoff = _reserved(lease, agent, message, controller.lease_id, doing.task_id)
                    admitted.append((page.put(handoff), lease, agent))
                for handoff, *_ in admitted:
                    take(page, holding.HANDOFF_LOCKS + handoff.receipt_id)
                return admitted

            admitted = await doing.commit(mesh.book.write(reserve))
            outcomes: dict[str, Handoff | JsonObject] = {}

            async def send(handoff: Handoff, lease: AgentLease, agent: Agent) -> None:
                outcomes[handoff.target] = await _send(mesh, handoff, lease, agent, messages[handoff.target])

            # Half a delivery is worse than a whole one that nobody waits for.
            with trio.CancelScope(shield=True):
                async with trio.open_nursery() as nursery:
                    for each in admitted:
                        nursery.start_soon(send, *each)
        in_order = [outcomes[target] for target in messages]
        done = Delivered(
            [each for each in in_order if isinstance(each, Handoff)],
            [each for each in in_order if not isinstance(each, Handoff)],
        )
        errors = {each["target"]: each["error"] for each in done.failed}
        doing.doubt = AMBIGUOUS if AMBIGUOUS.code in errors.values() else None
        doing.observed |= {
            "state": "undelivered" if errors else "delivered",
            "handoffs": [
                {"receipt": each.token, "target": each.target, "outcome": errors.get(each.target, "taken")}
                for each, *_ in admitted
            ],
        }
        return done

    return await mesh.fenced(asked, "handoff", list(messages), "delivered", work, starts_tidy=True)


def _admit(
    page: Page, mesh: Mesh, asked: Credentials, target: str, agents: list[Agent]
) -> tuple[AgentLease, Agent]:
    lease = holding.lease_named(page, asked.controller_id, target, mesh.panes.server)
    holding.refuse_outstanding(holding.outstanding(page, lease))
    agent = holding.require_quiet(holding.require_agent(agents, lease))
    if lease.draft_seq == agent.seq and not has_rules(lease.agent_kind):
        cause = f"An abandoned message may lie in {target}'s input box, and would be sent with this one."
        raise MelraError("agent_has_draft", cause, "Have a person send or clear it, or close the agent.")
    return lease, agent


def _reserved(
    lease: AgentLease, agent: Agent, message: str, controller_lease_id: str, task_id: str
) -> Handoff:
    return Handoff(
        receipt_id=str(uuid.uuid4()),
        controller_id=lease.controller_id,
        controller_lease_id=controller_lease_id,
        target_lease_id=lease.lease_id,
        task_id=task_id,
        target=lease.agent_name,
        pane_id=lease.pane_id,
        agent_kind=lease.agent_kind,
        cwd=lease.cwd,
        state="reserved",
        before_seq=agent.seq,
        created_at=(at := stamp()),
        updated_at=at,
        fingerprint=turns.fingerprint(message),
    )


async def _send(
    mesh: Mesh, handoff: Handoff, lease: AgentLease, agent: Agent, text: str
) -> Handoff | JsonObject:
    trouble = None
    try:
        await _clear_draft(mesh, lease, agent)
        # Without the space, Enter would complete a final `@path`, or continue a final backslash.
        await mesh.panes.prompt(agent, f"{text} ")
    except NothingTyped as refusal:
        await mesh.book.write(partial(fail, handoff, "not_sent"))
        return failure_of(handoff, "delivery", "delivery_refused", refusal)
    except MelraError as error:
        trouble = error

    async def taken(agents: list[Agent]) -> Handoff | None:
        seen = leased_agent(agents, lease)
        has_moved = seen is not None and seen.seq > handoff.before_seq

        def note(page: Page) -> Handoff | None:
            # A lane's hook says which prompt it took. Of any other agent, only that it moved is known.
            now = page.get(Handoff, handoff.key)
            if now.state == "reserved" and (lease.enforced or trouble or not has_moved):
                return None
            state = "pending" if now.state == "reserved" else now.state
            after_seq = seen.seq if seen and has_moved else None
            return page.put(now.but(state=state, after_seq=after_seq, updated_at=stamp()))

        return await mesh.book.write(note)

    with trio.move_on_after(TAKE_SECONDS):
        try:
            return await mesh.lookout.until(taken, every=mesh.panes.poll_seconds)
        except MelraError as error:
            trouble = trouble or error
    why = (
        MelraError(trouble.code, f"{trouble.cause} {AMBIGUOUS.cause}", AMBIGUOUS.fix)
        if trouble
        else AMBIGUOUS
    )
    return failure_of(handoff, "delivery", AMBIGUOUS.code, why)


async def _clear_draft(mesh: Mesh, lease: AgentLease, agent: Agent) -> None:
    try:
        hooks = await mesh.book.read(lambda page: page.find(Activity, lease.key))
        # Quiet in mid-turn is interrupted, and Claude Code may then have put the prompt back in its box.
        if lease.draft_seq is None and not (hooks and hooks.status in ("working", "blocked")):
            return
        if has_rules(lease.agent_kind):
            await mesh.panes.clear_input(agent)
        await mesh.book.write(lambda page: page.put(page.get(AgentLease, lease.key).but(draft_seq=None)))
    except MelraError as error:
        raise NothingTyped.of(error) from None


def fail(handoff: Handoff, failure: str, page: Page) -> Handoff:
    now = page.get(Handoff, handoff.key)
    return page.put(now.but(state="failed", failure=failure, updated_at=stamp())) if now.is_live else now
