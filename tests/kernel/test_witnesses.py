"""A handler may weigh predicates itself, by a second look at a world that only it can see."""

import pytest

from melra.contract.errors import MelraError
from melra.contract.evidence import EvidenceItem
from melra.effects import handler
from melra.effects.system import SystemHandler

INFO = {"kind": "system", "action": "info"}
ON_LINUX = {"type": "result_equals", "path": "platform", "value": "linux"}


def seen(kind, passed):
    return EvidenceItem(type=kind, passed=passed, summary="as seen", strength="state")


async def evidence_with(site, testimony):
    class Witnessing(SystemHandler):
        async def witness(self, task, plan, output):
            if isinstance(testimony, MelraError):
                raise testimony
            return testimony

    async with site.kernel(kinds=[lambda _: Witnessing()]) as agent:
        done = await agent.do(INFO, requiredEvidence=[ON_LINUX, ON_LINUX])
    items = done["receipt"]["evidence"]
    return done["task"]["status"], [(item["type"], item["strength"], item["passed"]) for item in items]


OWN_WORD = ("result_equals", "execution", True)


@pytest.mark.parametrize(
    ("testimony", "status", "items"),
    [
        (handler.Testimony(), "verified_success", [OWN_WORD, OWN_WORD]),
        (
            handler.Testimony({1: seen("result_equals", False)}),
            "partial",
            [OWN_WORD, ("result_equals", "state", False)],
        ),
        (
            handler.Testimony(besides=[seen("typed", False)]),
            "partial",
            [OWN_WORD, OWN_WORD, ("typed", "state", False)],
        ),
        (
            MelraError("executor_lost", "It died.", "Try again."),
            "partial",
            [OWN_WORD, OWN_WORD, ("fresh_look", "state", False)],
        ),
    ],
)
async def test_what_a_witness_sees_outweighs_the_result(site, testimony, status, items):
    assert await evidence_with(site, testimony) == (status, items)
