"""The tools that hand work to agents, and take the answers."""

from collections.abc import Sequence

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.mesh import holding
from melra.mesh.arguments import Abandon, Collect, Collecting, Hand, HandMany, OfAnyController, Relay
from melra.mesh.book import Page
from melra.mesh.collecting import Collection
from melra.mesh.delivering import deliver, fail
from melra.mesh.effects import Doing
from melra.mesh.mesh import Mesh
from melra.mesh.panes import leased_agent
from melra.mesh.records import RECEIPT_PREFIX, AgentLease, Handoff


async def relay(mesh: Mesh, asked: Relay) -> JsonObject:
    if not asked.submit:
        raise MelraError("relay_requires_submit", "The mesh leaves no text unsent.", "Leave `submit` out.")
    sent = await deliver(mesh, asked, [(asked.target, asked.text)])
    tokens = [each.token for each in sent.taken]
    return {"mode": "none", "completed": [], "failed": sent.failed, "pendingReceipts": tokens}


async def hand_one(mesh: Mesh, asked: Hand) -> JsonObject:
    return await _hand(mesh, asked, [(asked.target, asked.message)], "all")


async def hand_many(mesh: Mesh, asked: HandMany) -> JsonObject:
    return await _hand(mesh, asked, [(each.target, each.message) for each in asked.requests], asked.mode)


async def _hand(mesh: Mesh, asked: Collecting, errands: Sequence[tuple[str, str]], mode: str) -> JsonObject:
    deadline = trio.current_time() + asked.timeout_ms / 1000
    sent = await deliver(mesh, asked, errands)
    result = await Collection(mesh, asked, sent.taken, mode).wait(deadline)
    return result | {"failed": [*sent.failed, *result["failed"]]}


async def collect(mesh: Mesh, asked: Collect) -> JsonObject:
    deadline = trio.current_time() + asked.timeout_ms / 1000
    await mesh.require_fence(asked, "collect")
    if len(set(asked.receipts)) < len(asked.receipts):
        raise MelraError("receipt_repeated", "A receipt is named twice.", "Name each once.")

    def find(page: Page) -> list[Handoff]:
        found = [_owned(page, mesh, asked.controller_id, token) for token in asked.receipts]
        for handoff, lease in found:
            if handoff.state == "completed" and not lease.is_live:
                cause = f"{handoff.target}'s lease has ended, and its answers went with it."
                raise MelraError("answer_not_kept", cause, "Collect before you close an agent.")
        return [handoff for handoff, _ in found]

    return await Collection(mesh, asked, await mesh.book.read(find), asked.mode).wait(deadline)


async def abandon(mesh: Mesh, asked: Abandon) -> JsonObject:
    async def work(doing: Doing) -> JsonObject:
        agents = await mesh.lookout.look()

        def record(page: Page) -> JsonObject:
            mesh.fence(page, asked)
            handoff, lease = _owned(page, mesh, asked.controller_id, asked.receipt)
            if not handoff.is_live:
                cause = f"The handoff is {handoff.state}."
                raise MelraError(f"handoff_not_outstanding:{handoff.state}", cause, "Nothing is left to do.")
            if page.records.leases.is_held(holding.HANDOFF_LOCKS + handoff.key):
                raise MelraError("mesh_busy", "It is being typed.", "Ask again in a few seconds.")
            if (agent := leased_agent(agents, lease)) and agent.status != "blocked":
                holding.require_quiet(agent)
            if agent and handoff.state == "reserved" and not asked.input_is_empty:
                page.put(lease.but(draft_seq=agent.seq))
            ended = fail(handoff, "abandoned", page)
            named = {"receipt": ended.token, "target": ended.target}
            seen = {"observedStatus": agent.status, "observedSeq": agent.seq} if agent else {}
            return named | {"state": ended.state, "failure": ended.failure, **seen}

        doing.observed |= (result := await mesh.book.write(record, news=True))
        return result

    return await mesh.fenced(asked, "abandon", [asked.receipt], "failed", work)


async def listed(mesh: Mesh, asked: OfAnyController) -> JsonObject:
    handoffs = await mesh.book.read(lambda page: page.recent(Handoff))
    return {"receipts": [each.shown() for each in handoffs if asked.selects(each.controller_id)]}


def _owned(page: Page, mesh: Mesh, controller_id: str, token: str) -> tuple[Handoff, AgentLease]:
    if (handoff := page.find(Handoff, token.removeprefix(RECEIPT_PREFIX))) is None:
        raise MelraError(
            "handoff_not_found", f"There is no handoff {token}.", "See herdr_handoff_receipt_list."
        )
    kind = page.get(AgentLease, handoff.target_lease_id).lease_type
    return handoff, holding.owned_lease(page, controller_id, handoff.target_lease_id, kind, mesh.panes.server)
