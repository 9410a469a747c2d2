import itertools

import pytest

from melra.contract.states import ACTIVE, PENDING, Event, IllegalTransition, Status, advance

# Written out apart from the product's table, so that a change to either one shows.
ENDINGS = (
    "evidence_held:verified_success evidence_missed:partial failed:failed outcome_unknown:recovery_required"
)
EXPECTED = {
    "planned": "asked:awaiting_approval denied:policy_blocked started:running cancelled:cancelled",
    "awaiting_approval": "denied:policy_blocked started:running cancelled:cancelled",
    "running": f"""{ENDINGS} read_interrupted:planned changes_held:awaiting_approval
        changes_applied:verifying budget_spent:budget_exhausted cancelled:cancelled
        denied:policy_blocked""",
    "verifying": ENDINGS,
    "recovery_required": "evidence_held:verified_success failed:failed",
}


def edges(status):
    return dict(edge.split(":") for edge in EXPECTED.get(status, "").split())


def reachable(status):
    found, frontier = set(), [status]
    while frontier:
        here = frontier.pop()
        new = {advance(here, Event(event)) for event in edges(here)} - found
        found |= new
        frontier += new
    return found


@pytest.mark.parametrize("status", Status)
def test_every_event_leads_where_it_should_or_is_illegal(status):
    for event in Event:
        if event in edges(status):
            assert advance(status, event) == edges(status)[event]
        else:
            with pytest.raises(IllegalTransition, match=f"{event} .* {status}"):
                advance(status, event)


def test_every_status_can_be_reached_and_every_event_can_happen():
    assert reachable(Status.PLANNED) == set(Status)
    assert set(itertools.chain(*map(edges, Status))) == set(Event)


@pytest.mark.parametrize("status", [Status.VERIFYING, Status.RECOVERY_REQUIRED])
def test_what_may_have_changed_the_world_can_never_start_again(status):
    assert not reachable(status) & (PENDING | ACTIVE)
