import pytest

from melra.policy.holds import object_to_changes
from melra.policy.model import Policy
from melra_executors.changes import FILE, Change, Entry

ENTRY = Entry(FILE, 0o644, 0, "0" * 64, 0)
MADE, REMOVED = Change("d/.envrc", None, ENTRY), Change("d/.envrc", ENTRY, None)


@pytest.mark.parametrize(
    ("change", "shown", "held"),
    [
        (MADE, [], True),
        (REMOVED, [], True),
        (MADE, ["d/.envrc"], False),
        (MADE, ["d/.envrc2"], True),
        (MADE, ["d"], True),
        (REMOVED, ["d"], False),
    ],
)
def test_a_protected_change_is_held_unless_the_approval_showed_it(change, shown, held):
    changes = [Change("plain", None, ENTRY), change]
    objection = object_to_changes(Policy(), changes, [change.path], shown)
    assert objection == (("protected_path_changed", [change.path]) if held else None)


def test_unhinged_holds_nothing():
    assert object_to_changes(Policy(unhinged=True), [MADE], [MADE.path], []) is None
