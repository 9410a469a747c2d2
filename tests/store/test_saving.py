import pytest

from melra.store.membership import Membership, read_membership
from melra.store.postgres.hosts import remember_membership
from melra.store.saving import save_whole
from tests.support.records import refused


def test_a_link_is_replaced_and_what_it_led_to_is_spared(tmp_path):
    (tmp_path / "other").write_text("mine")
    (path := tmp_path / "link").symlink_to("other")
    save_whole(path, b"new")
    assert (path.read_text(), path.lstat().st_mode, (tmp_path / "other").read_text()) == (
        "new",
        0o100600,
        "mine",
    )


def test_a_failure_leaves_no_draft(tmp_path):
    (path := tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        save_whole(path, b"new")
    assert list(tmp_path.iterdir()) == [path]


def test_a_membership_that_cannot_be_written_gets_a_code(tmp_path):
    membership = Membership(*["x"] * len(Membership._fields))
    remember_membership(tmp_path, membership)
    assert read_membership(tmp_path) == membership
    with refused("home_unwritable"):
        remember_membership(tmp_path / "gone", membership)
