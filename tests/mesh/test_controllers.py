"""The controller's lease, and its fence."""

import uuid

import pytest

from tests.mesh.team import (
    ANOTHER_PROCESS,
    AUTHORITY,
    CHECKPOINT,
    CLEAN,
    DIGEST,
    assembled,
    credentials_of,
    refusal,
)
from tests.support.records import chain, sql


def every_mutation(team):
    """Well-formed arguments for each tool that takes the fence."""
    some_id, folder = str(uuid.uuid4()), str(team.site.workspace)
    token = f"herdr-receipt-v1.{some_id}"
    start = {"purpose": "p", "name": "new", "kind": "pi", "parent_pane_id": team.panes.root_pane}
    close = {"lease_id": some_id, "expected_state_change_seq": 1}
    evidence = {"expected_head": "a" * 40, "expected_status_sha256": CLEAN}
    git = {"worktree": folder, "branch": "b", "base_commit": "a" * 40, "protected_branches": ["main"]}
    pane = {"expected_pane_id": "a:b", "expected_name": "x", "expected_kind": "pi", "expected_cwd": folder}
    return {
        "controller_renew": {},
        "controller_release": CHECKPOINT,
        "relay": {"target": "x", "text": "x"},
        "handoff": {"target": "x", "message": "x"},
        "batch_handoff": {"requests": [{"target": "x", "message": "x"}]},
        "collect_handoffs": {"receipts": [token]},
        "handoff_receipt_abandon": {"receipt": token},
        "lane_start": start | {"owned_scopes": ["src"]},
        "owned_reviewer_start": start | {"cwd": folder},
        "owned_reviewer_close": close,
        "owned_reviewer_cleanup": {"dry_run": False},
        "owned_worker_start": start
        | evidence
        | git
        | AUTHORITY
        | {"ticket_ref": "t", "owned_scopes": ["src"]},
        "owned_worker_release": close | evidence | CHECKPOINT,
        "owned_worker_verify": evidence
        | {"lease_id": some_id, "base_commit": "a" * 40, "expected_worktree_sha256": DIGEST},
        "owned_pane_adopt": pane
        | AUTHORITY
        | {"purpose": "p", "target": "x", "expected_state_change_seq": 1},
        "owned_pane_close": close | CHECKPOINT,
        "lease_reconcile": {"lease_type": "writer", "lease_id": some_id, "dry_run": False},
    }


def claim(bridge, how, controller_id, **more):
    return bridge.call(f"controller_{how}", controller_id=controller_id, **AUTHORITY, **more)


def test_every_mutating_tool_refuses_a_stale_an_expired_and_a_released_fence(team):
    bridge, mutations = team.bridge, every_mutation(team)
    unfenced = {f"herdr_controller_{each}" for each in ("acquire", "resume", "takeover")}
    mutating = {name for name, tool in bridge.tools().items() if not tool.annotations.read_only_hint}
    assert {f"herdr_{name}" for name in mutations} == mutating - unfenced

    def codes(credentials):
        return {refusal(bridge.call, name, **credentials, **given) for name, given in mutations.items()}

    stale = credentials_of(claim(bridge, "acquire", "fenced"))
    fresh = credentials_of(claim(bridge, "resume", "fenced"))
    records, denials = sql(team.site, "SELECT * FROM mesh_records"), len(chain(team.site, "denial"))
    assert codes(stale) == {"controller_fence_stale"}
    assert len(chain(team.site, "denial")) == denials + len(mutations)
    assert codes(fresh | {"controller_fence_token": stale["controller_fence_token"]}) == {
        "controller_fence_stale"
    }
    assert codes(fresh | {"controller_id": "nobody"}) == {"controller_not_found"}
    team.expire("fenced")
    assert codes(fresh) == {"controller_expired"}
    assert sql(team.site, "SELECT * FROM mesh_records") == records

    fresh = credentials_of(claim(bridge, "resume", "fenced"))
    # The control: with the fence, each gets as far as its own checks, or works.
    for name, given in sorted(mutations.items(), key=lambda each: each[0] == "controller_release"):
        result = bridge.begin(name, **fresh, **given).result()
        assert not result.content[0].text.startswith(("controller_", "MCP error")), name
    assert codes(fresh) == {"controller_released"}


def test_the_life_of_a_lease(in_tmux):
    bridge = in_tmux.bridge
    first = claim(bridge, "acquire", "life", ttl_seconds=60)
    assert (first["lease"]["generation"], first["lease"]["agentKind"]) == (1, "process")
    assert refusal(claim, bridge, "acquire", "life") == "controller_active"
    renewed = bridge.call("controller_renew", **credentials_of(first))
    assert credentials_of(renewed) == credentials_of(first)
    assert renewed["lease"]["expiresAt"] > first["lease"]["expiresAt"]

    second = claim(bridge, "resume", "life")
    assert (second["lease"]["generation"], second["lease"]["predecessorLeaseId"]) == (
        2,
        first["lease"]["leaseId"],
    )
    released = bridge.call("controller_release", **credentials_of(second), **CHECKPOINT)["lease"]
    assert (released["state"], released["authorityRef"], "fenceToken" in released) == (
        "released",
        "comment 2",
        False,
    )
    assert released in bridge.call("controller_list")["leases"]
    assert claim(bridge, "acquire", "life")["lease"]["generation"] == 3


def test_a_coordinator_outside_any_pane_is_known_by_its_process(in_tmux):
    mine, other = in_tmux.bridge, in_tmux.new_bridge(ANOTHER_PROCESS)
    try:
        theirs = claim(other, "acquire", "outside")
        predecessor = {"expected_predecessor_lease_id": theirs["lease"]["leaseId"]}
        assert other.call("controller_renew", **credentials_of(theirs))
        assert refusal(mine.call, "controller_renew", **credentials_of(theirs)) == "controller_other_caller"
        assert refusal(claim, mine, "resume", "outside") == "controller_identity_mismatch"
        assert refusal(claim, mine, "takeover", "outside", **predecessor) == "controller_not_expired"
        in_tmux.expire("outside")
        assert refusal(claim, mine, "takeover", "outside", **predecessor) == "controller_predecessor_live"
    finally:
        other.close()
    wrong = {"expected_predecessor_lease_id": str(uuid.uuid4())}
    assert refusal(claim, mine, "takeover", "outside", **wrong) == "controller_predecessor_mismatch"
    assert claim(mine, "takeover", "outside", **predecessor)["lease"]["generation"] == 2


def test_leases_belong_to_their_controller_and_outlive_its_credentials(in_tmux):
    lease = in_tmux.reviewer("kept", "pi")
    rival = credentials_of(claim(in_tmux.bridge, "acquire", "rival"))
    assert refusal(in_tmux.act, "handoff", target="kept", message="x", **rival) == "lease_not_owned"
    assert refusal(in_tmux.close, lease, **rival) == "lease_not_owned"
    assert in_tmux.act("owned_reviewer_cleanup", dry_run=False, **rival)["results"] == []
    in_tmux.use(claim(in_tmux.bridge, "resume", "lead"))
    assert in_tmux.close(lease)["lease"]["state"] == "closed"


@pytest.fixture
def in_herdr(tmp_path):
    with assembled(tmp_path, "herdr") as team:
        yield team


def test_under_herdr_a_coordinator_in_a_pane_is_known_by_its_pane(in_herdr):
    team, program = in_herdr, [in_herdr.site.folder / "bin/pi"]
    panes = [team.panes.open_agent(name, "pi", program, team.site.workspace) for name in ("old", "new")]
    old, new = (team.new_bridge(HERDR_PANE_ID=pane) for pane in panes)
    try:
        held = claim(old, "acquire", "paned")
        predecessor = {"expected_predecessor_lease_id": held["lease"]["leaseId"]}
        assert [held["lease"][name] for name in ("paneId", "agentName", "agentKind")] == [
            panes[0],
            "old",
            "pi",
        ]
        assert refusal(new.call, "controller_renew", **credentials_of(held)) == "controller_other_caller"
        assert refusal(claim, new, "resume", "paned") == "controller_identity_mismatch"
        adoption = team.adoption("old", panes[0], str(team.site.workspace))
        assert refusal(team.act, "owned_pane_adopt", **adoption) == "pane_protected"
        team.expire("paned")
        assert refusal(claim, new, "takeover", "paned", **predecessor) == "controller_predecessor_live"
        team.panes.kill_pane(panes[0])
        assert refusal(claim, old, "resume", "paned") == "controller_caller_not_live"
        assert claim(new, "takeover", "paned", **predecessor)["lease"]["agentName"] == "new"
    finally:
        new.close()
        old.close()
