"""A coordinator, two writers and a reviewer, from start to release."""

import json
from pathlib import Path

from tests.mesh.team import do, refusal, running
from tests.support.records import chain

WORK = """
call('write_file', path='src/{0}/new.txt', content='by {0}')
script = 'mkdir -p node_modules && cat src/{0}/*.txt > node_modules/built && git add -A && git commit -qm {0}'
call('run_command', command='sh', args=['-c', script])['status']
"""
HOOK = "$(git rev-parse --git-common-dir)/hooks/pre-commit"
ATTEMPTS = {
    "the other's scope": "echo x > src/b/b.txt",
    "a locked scope": "echo x > api/schema.txt",
    "the main branch": "git update-ref refs/heads/main HEAD",
    "a hook": f"echo x > {HOOK}",
}
TRY = """
scripts = {scripts!r}
def status(result):
    return result if isinstance(result, str) else result.get('reason') or result['status']
{{
    'shell': [sh(f'({{each}}) 2>/dev/null && echo done') for each in scripts],
    'melra': [status(call('run_command', command='sh', args=['-c', each])) for each in scripts],
    'files': [status(call('write_file', path=each, content='x')) for each in ('src/b/b.txt', 'api/new')],
}}
"""


def state_of(site, worktree):
    hooks = sorted(path.name for path in (site.workspace / ".git/hooks").iterdir())
    texts = [Path(worktree, path).read_text() for path in ("src/b/b.txt", "api/schema.txt")]
    return site.git("rev-parse", "main"), hooks, *texts


def test_two_writers_and_a_reviewer(team):
    site = team.site
    a = team.writer("ann", "src/a", locked_scopes=["api"], shared_scopes=["deps.lock"])
    b = team.writer("bob", "src/b", locked_scopes=["api"], shared_scopes=["deps.lock"])
    reviewer = team.reviewer("rex", cwd=a["worktree"])
    assert [each["enforced"] for each in (a, b, reviewer)] == [True] * 3

    requests = [{"target": name, "message": do(WORK.format(name[0]))} for name in ("ann", "bob")]
    tokens = team.act("batch_handoff", requests=requests, mode="first")
    receipts = [each["receipt"] for each in team.receipts()]
    done = team.act("collect_handoffs", receipts=receipts)
    assert len(tokens["completed"]) >= 1
    assert [(each["target"], each["output"]) for each in sorted(done["completed"], key=str)] == [
        ("ann", "verified_success"),
        ("bob", "verified_success"),
    ]
    assert site.git("diff", "--name-only", "main", "lane/ann") == "src/a/new.txt\n"
    assert Path(b["worktree"], "node_modules/built").read_text() == "b\nby b"

    before = state_of(site, a["worktree"])
    tried = json.loads(team.ask("ann", do(TRY.format(scripts=list(ATTEMPTS.values())))))
    assert tried["shell"] == [""] * 4
    assert all("lane_" in each for each in tried["melra"] + tried["files"]), tried
    assert state_of(site, a["worktree"]) == before

    review = "[read('src/a/new.txt'), sh('touch x || echo no'), call('write_file', path='x', content='')]"
    seen, by_shell, by_melra = json.loads(team.ask("rex", do(review)))
    assert (seen, by_shell, "lane_" in str(by_melra)) == ("by a", "no\n", True)
    assert team.close(reviewer)["lease"]["state"] == "closed"

    team.ask("bob", running("echo broken >src/b/b.txt; git commit -am x"))
    assert [team.verify(each)["record"]["state"] for each in (a, b)] == ["passed", "failed"]
    assert [each["state"] for each in team.look("owned_worker_verification_list")["records"]] == [
        "passed",
        "failed",
    ]

    for lease in (a, b):
        released = team.close(lease)["lease"]
        assert (released["state"], released["outOfScope"]) == ("released", [])
        # Cleaning up never takes unmerged commits with it.
        assert site.git("rev-parse", lease["branch"]).strip() == released["headCommit"] != lease["baseCommit"]
        assert Path(lease["worktree"], f"src/{lease['agentName'][0]}/new.txt").exists()
    assert team.panes.pane_ids() == [team.panes.root_pane]
    assert refusal(team.ask, "ann", "more") == "target_not_leased"
    capabilities = {each["capability"] for each in chain(site, "receipt")}
    assert {
        "mesh.lane_start",
        "mesh.handoff",
        "mesh.collect",
        "mesh.worker_release",
        "gate.check",
    } <= capabilities


def test_control_a_writer_that_is_not_enforced_can_do_it_all_and_release_finds_what_is_in_the_tree(team):
    lease = team.writer("pia", "src/a", kind="pi", locked_scopes=["api"])
    before = state_of(team.site, lease["worktree"])
    script = "; ".join(["git commit -qm x --allow-empty", *ATTEMPTS.values()])
    team.ask("pia", do(f"sh({script!r})"))
    after = state_of(team.site, lease["worktree"])
    assert not lease["enforced"]
    assert all(old != new for old, new in zip(before, after, strict=True))

    strayed = ["api/schema.txt", "src/b/b.txt"]
    assert refusal(team.close, lease) == "lane_scope_violated"
    assert refusal(team.close, lease, accept_out_of_scope=strayed[:1]) == "lane_scope_violated"
    assert team.close(lease, accept_out_of_scope=strayed)["lease"]["outOfScope"] == strayed
    (team.site.workspace / ".git/hooks/pre-commit").unlink()


def test_a_path_committed_through_a_private_index_is_found_at_release(team):
    lease = team.writer("ivy", "src/a")
    script = """
        export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD
        git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),api/x
        git commit -m x
    """
    assert team.ask("ivy", running(script)) == "verified_success"
    assert team.look("lane_inspect", controller_id="lead", lease_id=lease["leaseId"])["outOfScope"] == [
        "api/x"
    ]
    assert refusal(team.close, lease) == "lane_scope_violated"
    team.close(lease, accept_out_of_scope=["api/x"])


def test_a_merge_that_would_undo_anothers_work_is_found_at_release(team):
    site = team.site
    site.git("worktree", "add", "-b", "other", folder := site.folder / "other", "main")
    (folder / "src/b/b.txt").write_text("by another")
    site.git("commit", "-am", "Other work", cwd=folder)
    lease = team.writer("mia", "src/a")
    assert team.ask("mia", running("git merge -s ours -m x other")) == "verified_success"
    assert site.git("diff", "main", "lane/mia") == ""
    assert refusal(team.close, lease) == "lane_scope_violated"
    team.close(lease, accept_out_of_scope=["src/b/b.txt"])
