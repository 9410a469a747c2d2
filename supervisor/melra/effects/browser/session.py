"""One client's browser, from the supervisor's side: its sandbox, its proxy, and what is known of its page."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from melra.contract.canonical import JsonObject
from melra.contract.effect import Footprint, Reach
from melra.effects.browser.replies import Referent
from melra.egress.gateway import Gateway
from melra.policy.hosts import unlisted
from melra.policy.model import Policy
from melra.sandbox.process import Sandbox
from melra_executors.browser.veiling import Veil

_MAX_REFERENTS = 50_000


class Terms(NamedTuple):
    policy: Policy
    reach: Reach
    domains: list[str]


@dataclass
class Session:
    sandbox: Sandbox
    gateway: Gateway
    # The pool's, when it started.
    generation: int
    # False where the proxy is not to carry a page's traffic: in a replay, or for the operator's own browser.
    is_online: bool
    # As of the last action. Empty for a blank tab.
    origin: str = ""
    referents: dict[str, Referent] = field(default_factory=dict)
    next_ref: int = 1
    # What the last action's footprint named, and which of those hosts a person had to open.
    reach: Reach = field(default_factory=Reach)
    admitted: frozenset[str] = frozenset()
    # What the proxy is holding pages to.
    terms: Terms | None = None
    veil: Veil = field(default_factory=Veil)
    # The task whose turn it is, and how many fields its action has filled.
    task_id: str | None = None
    checks: int = 0
    # False while an answer is awaited, and for ever if that never came.
    is_in_step: bool = True

    async def hold_to(self, policy: Policy, footprint: Footprint) -> None:
        """Until the next action, pages reach what this footprint names and nothing else."""
        self.reach = Reach(hosts=footprint.hosts, ports=footprint.ports)
        self.admitted = frozenset(unlisted(policy.allowed_domains, footprint.hosts or ()))
        await self._impose(Terms(policy, self.reach, footprint.domains or []))

    async def follow_jobs(self, is_served: Callable[[int], bool]) -> None:
        """A port of the footprint is open only while a job of the owner's has it."""
        if self.terms and self.reach.ports:
            reach = Reach(hosts=self.reach.hosts, ports=list(filter(is_served, self.reach.ports)))
            await self._impose(self.terms._replace(reach=reach))

    async def _impose(self, terms: Terms) -> None:
        if self.is_online and not (self.terms and self.terms.policy is terms.policy and self.terms == terms):
            self.terms = terms
            await self.gateway.allow(*terms)

    async def cut_off(self, policy: Policy) -> None:
        self.terms = None
        await self.gateway.allow(policy, Reach())

    async def ask(
        self,
        request: JsonObject,
        blob: bytes = b"",
        most_bytes: int = 0,
        acting: Callable[[], Awaitable[JsonObject]] | None = None,
    ) -> tuple[JsonObject, bytes]:
        """The answer, and the file that came with it.

        `acting` is called before the page is acted on, and returns the warrant for that.
        """
        channel, content = self.sandbox.channel, bytearray()
        self.is_in_step = False
        await channel.send(request, blob)
        while (frame := await channel.receive("result", "data", *["found"] * bool(acting)))[0] != "result":
            if acting and frame[0] == "found":
                await channel.send({"type": "go"} | await acting())
                acting = None
                continue
            content += frame[2]
            if not frame[2] or len(content) > most_bytes:
                raise channel.flood()
        self.is_in_step = True
        return frame[1], bytes(content)

    def remember(self, referents: Iterable[Referent]) -> None:
        for each in referents:
            self.referents.pop(each.ref, None)
            self.referents[each.ref] = each
            self.next_ref = max(self.next_ref, int(each.ref[1:]) + 1)
        for ref in list(self.referents)[:-_MAX_REFERENTS] if len(self.referents) > _MAX_REFERENTS else ():
            del self.referents[ref]
