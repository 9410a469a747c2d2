import pytest

from melra.contract.errors import MelraError
from melra.mesh import scopes
from melra.mesh.records import AgentLease


def writer(name, repository="/repo/.git", **kinds):
    fields = {f"{kind}_scopes": [scope] for kind, scope in kinds.items()}
    named = dict.fromkeys(
        ("lease_id", "controller_id", "purpose", "agent_name", "cwd", "worktree", "branch"), name
    )
    usual = {"lease_type": "writer", "agent_kind": "pi", "state": "active", "enforced": False, "server": ""}
    return AgentLease(**named, **usual, git_common_dir=repository, **fields)


def test_scopes_are_normalised():
    assert scopes.normalised(["./src/a/", "src//a", "b/./c", "Größe x"]) == ["Größe x", "b/c", "src/a"]


@pytest.mark.parametrize(
    "scope", ["", ".", "./", "/a", "a/../b", "a\\b", "*.py", "a?", "{a}", ".git/hooks", "a\n"]
)
def test_what_is_not_a_scope_is_refused(scope):
    with pytest.raises(MelraError, match="scope_invalid"):
        scopes.normalised([scope])


@pytest.mark.parametrize("old", ["owned", "shared", "locked"])
@pytest.mark.parametrize("new", ["owned", "shared", "locked"])
def test_only_shared_and_locked_scopes_can_overlap_their_like(old, new):
    first = writer("first", **{old: "src/a"})
    scopes.refuse_conflicts(writer("beside", **{new: "src/ab"}), [first])
    scopes.refuse_conflicts(writer("elsewhere", "/other/.git", **{new: "src/a"}), [first])
    for scope in ("src", "src/a", "src/a/x.py"):
        if old == new != "owned":
            scopes.refuse_conflicts(writer("second", **{new: scope}), [first])
        else:
            with pytest.raises(MelraError, match="scope_conflict"):
                scopes.refuse_conflicts(writer("second", **{new: scope}), [first])
