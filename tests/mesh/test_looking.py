"""The list of tools, and those that only look."""

import json

import pytest

from tests.mesh.herdr import conformity
from tests.mesh.team import assembled, do, refusal, result_of
from tests.support.records import chain

CRED = "controller_id controller_lease_id controller_fence_token"
AUTH, CKPT = "authority_ref authority_sha256", "checkpoint_ref checkpoint_sha256"
EVID = "lease_id base_commit expected_head expected_status_sha256"
START, CLOSE = (
    "purpose parent_pane_id name kind start_timeout_ms",
    "lease_id expected_state_change_seq read_lines",
)
WAIT = "timeout_ms read_lines"
# Every tool of herdr-mesh-safe, with its arguments.
CONTRACT = {
    **dict.fromkeys(("agent_list", "workspace_list", "session_list", "bridge_status", "controller_list"), ""),
    **dict.fromkeys(("owned_reviewer_list", "owned_worker_list", "owned_pane_list"), "controller_id"),
    **dict.fromkeys(("handoff_receipt_list", "lease_inventory"), "controller_id"),
    **dict.fromkeys(("pane_list", "tab_list"), "workspace"),
    **{f"{each}_get": f"{each}_id" for each in ("pane", "tab", "workspace")},
    **dict.fromkeys(("controller_acquire", "controller_resume"), f"controller_id {AUTH} ttl_seconds"),
    "agent_get": "target",
    "agent_read": "target source lines",
    "agent_wait": "target status timeout_ms",
    "wait_output": "pane_id match regex source timeout_ms",
    "pane_read": "pane_id source lines",
    "integration_status": "outdated_only",
    "agent_wait_settled": f"target after_seq {WAIT}",
    "agent_wait_any": f"targets {WAIT}",
    "controller_takeover": f"controller_id {AUTH} ttl_seconds expected_predecessor_lease_id",
    "controller_renew": f"{CRED} ttl_seconds",
    "controller_release": f"{CRED} {CKPT}",
    "relay": f"{CRED} target text submit",
    "handoff": f"{CRED} target message wait_status {WAIT}",
    "batch_handoff": f"{CRED} requests mode {WAIT}",
    "collect_handoffs": f"{CRED} receipts mode {WAIT}",
    "handoff_receipt_abandon": f"{CRED} receipt",
    "owned_reviewer_start": f"{CRED} {START} cwd model effort",
    "owned_reviewer_close": f"{CRED} {CLOSE}",
    "owned_reviewer_cleanup": f"{CRED} dry_run read_lines",
    "owned_worker_start": f"{CRED} {START} {AUTH} ticket_ref worktree branch base_commit expected_head "
    "expected_status_sha256 owned_scopes locked_scopes protected_branches",
    "owned_worker_release": f"{CRED} {CLOSE} {CKPT} expected_head expected_status_sha256",
    "owned_pane_adopt": f"{CRED} {AUTH} purpose target expected_pane_id expected_name expected_kind "
    "expected_cwd expected_state_change_seq controller_pane_id protected_pane_ids",
    "owned_pane_close": f"{CRED} {CLOSE} {CKPT}",
    "lease_reconcile": f"{CRED} lease_type lease_id dry_run",
    "owned_worker_verification_snapshot": f"controller_id {EVID}",
    "owned_worker_verify": f"{CRED} {EVID} expected_worktree_sha256 bootstrap_web bootstrap_python_locks "
    "timeout_seconds",
    "owned_worker_verification_list": "controller_id lease_id",
}


@pytest.fixture(scope="module")
def seen(team):
    return team.reviewer("seen")


def test_all_44_tools_take_the_contracts_arguments_and_need_no_other(in_tmux):
    tools = in_tmux.bridge.tools()
    assert len(CONTRACT) == 44
    assert tools.keys() == {f"herdr_{name}" for name in (*CONTRACT, "lane_start", "lane_inspect")}
    for name, arguments in CONTRACT.items():
        schema = tools[f"herdr_{name}"].input_schema
        assert set(schema.get("required", ())) <= set(arguments.split()) <= set(schema["properties"]), name
        assert not {"$ref", "anyOf", "oneOf", "allOf"} & set(json.dumps(schema).split('"'))


def test_bad_arguments_are_named_and_stringified_ones_are_read(in_tmux):
    assert "timeout_ms" in refusal(in_tmux.look, "agent_wait_settled", target="x", timeout_ms=0)
    assert in_tmux.act("owned_worker_list") == {"leases": []}
    assert "targett" in refusal(in_tmux.look, "agent_get", targett="x")
    assert (
        refusal(in_tmux.look, "agent_wait_any", targets='[{"target": "x"}]', timeout_ms="5")
        == "agent_not_found"
    )


def test_what_is_listed_has_the_shapes_of_herdrs_schema(team, seen):
    pane = team.look("pane_get", pane_id=seen["paneId"])["result"]["pane"]
    calls = {
        "agent_list": {},
        "agent_get": {"target": "seen"},
        "agent_wait": {
            "target": seen["paneId"],
            "status": team.look("agent_wait_settled", target="seen")["agent"]["status"],
        },
        "pane_list": {"workspace": pane["workspace_id"]},
        "tab_list": {},
        "tab_get": {"tab_id": pane["tab_id"]},
        "workspace_list": {},
        "workspace_get": {"workspace_id": pane["workspace_id"]},
        "wait_output": {"pane_id": seen["paneId"], "match": r"for\s+short.uts$", "regex": True},
    }
    replies = {name: team.look(name, **given) for name, given in calls.items()}
    assert {
        name: faults for name, reply in replies.items() if (faults := conformity.faults_of_reply(reply))
    } == {}
    assert (
        replies["agent_get"]["result"]["agent"]["name"]
        == replies["tab_get"]["result"]["tab"]["label"]
        == "seen"
    )
    assert not replies["tab_get"]["result"]["tab"]["focused"]
    assert "for shortcuts" in team.look("agent_read", target="seen", lines=1)
    assert "for shortcuts" in team.look("pane_read", pane_id=seen["paneId"], source="recent-unwrapped")
    assert "sessions" in json.dumps(team.look("session_list"))
    assert "claude" in team.look("integration_status")
    assert refusal(team.look, "pane_get", pane_id="w9:p99") == "pane_not_found"
    assert refusal(team.look, "wait_output", pane_id=seen["paneId"], match="(", regex=True) == "invalid_regex"
    assert (
        refusal(team.look, "wait_output", pane_id=seen["paneId"], match="short.uts", timeout_ms=1)
        == "timeout"
    )


def test_a_wait_ends_when_the_agent_settles_after_the_given_number(team, seen):
    after = {"target": "seen", "after_seq": team.seq("seen")}
    assert refusal(team.look, "agent_wait_settled", timeout_ms=1, **after) == "timeout"
    waiting = team.bridge.begin("agent_wait_any", targets=[{"target": "nobody"}, after])
    team.ask("seen", do("sleep(0.5)\n'wo' + 'ken'"))
    settled = result_of(waiting)
    assert (settled["event"], settled["agent"]["name"], "woken" in settled["output"]) == (
        "agent_settled",
        "seen",
        True,
    )


def test_the_state_folder_holds_the_mesh_and_the_home_keeps_the_policy(tmp_path):
    state = tmp_path / "state #(touch x);"
    with assembled(tmp_path, "tmux", HERDR_MESH_STATE_DIR=str(state)) as team:
        team.writer("apart", "src")
        assert (
            team.ask("apart", do("call('write_file', path='src/x', content='')['status']"))
            == "verified_success"
        )
        assert [each["agentName"] for each in json.loads(team.status())["lanes"]] == ["apart"]
        assert {each["capability"] for each in chain(team.site, "receipt")} == {"file.write"}
        team.site.use_preset("coding", mutations="deny")
        assert refusal(team.ask, "apart", "more") == "mutations_disabled"
        team.site.home = state
        assert "mesh.handoff" in {each["capability"] for each in chain(team.site, "receipt")}
        # Nothing takes back a prompt that was typed, or an agent that was started.
        assert {each["undoable"] for each in chain(team.site, "receipt")} == {False}
        assert state.stat().st_mode & 0o777 == 0o700


def test_an_agent_cannot_plan_a_mesh_effect_as_a_task(site):
    operation = {"kind": "mesh", "action": "handoff", "controllerId": "x", "callId": "0" * 32}
    done = site.cli("run", stdin={"goal": "x", "operation": operation})
    assert (done.returncode, "operation_capability_unavailable:mesh" in done.stderr) == (1, True)
