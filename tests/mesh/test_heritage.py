"""A lane is held to what its coordinator's checkout is held to."""

import json

import pytest

from melra.kernel.settings import own_policy_path
from melra.store.home import make_workspace_folder
from tests.mesh.team import assembled, do, refusal


@pytest.fixture
def team(tmp_path):
    with assembled(tmp_path, "tmux") as team:
        yield team


def coordinate_in(site, folder, **policy):
    path = own_policy_path(site.home, folder)
    make_workspace_folder(path.parent)
    path.write_text(json.dumps({"preset": "coding", **policy}))
    return {"MELRA_WORKSPACE": str(folder), "MELRA_POLICY": ""}


def can_read(team, name, path):
    said = team.ask(name, do(f"call('read_file', path={path!r})"))
    assert ("path_hidden" in said) != ("verified_success" in said), said
    return "verified_success" in said


@pytest.mark.parametrize("hidden", [["api/"], []], ids=["hidden", "control"])
def test_a_coordinator_in_a_linked_worktree_passes_on_its_own_policy(tmp_path, hidden):
    def prepare(site):
        site.git("worktree", "add", "-b", "side", str(side := site.folder / "side"))
        return coordinate_in(site, side, sandbox={"hidden": hidden})

    with assembled(tmp_path, "tmux", prepare) as team:
        team.writer("heir", "src/a")
        assert can_read(team, "heir", "api/schema.txt") == (not hidden)


def test_what_the_coordinator_hides_is_hidden_though_that_is_not_committed(team):
    team.site.put("api/open.txt", "schema")
    team.site.put(".melraignore", "open.*\n!open.txt\n")
    team.site.git("add", "-A")
    team.site.git("commit", "-m", "Hide")
    team.site.put(".melraignore", "\ufeffopen.*\r\n!open.txt\r\nschema.txt\r\n")
    team.writer("heir", "src/a")
    assert [can_read(team, "heir", f"api/{name}.txt") for name in ("schema", "open")] == [False, True]


def test_a_subfolders_own_policy_is_not_dropped_in_silence(tmp_path):
    with assembled(tmp_path, "tmux", lambda site: coordinate_in(site, site.workspace / "src")) as team:
        assert refusal(team.writer, "heir", "src/a") == "mesh_workspace_not_top_level"
        own_policy_path(team.site.home, team.site.workspace / "src").unlink()
        assert team.writer("heir", "src/a")["state"] == "active"
