"""The real clients under `melra jail`, with no other set-up than their model's address."""

import pytest

from tests.clients_real.clients import CLIENTS
from tests.clients_real.model import PORT
from tests.clients_real.scripts import NOTES, edit_from_a_jail
from tests.clients_real.user import User
from tests.support.records import chain, files
from tests.support.site import MELRA

pytestmark = pytest.mark.slow


def edit(folder, client_name, *flags):
    user = User(folder, client_name)
    user.put(NOTES, "Draft\n")
    own_home = user.home / "jails" / user.client.argv[0]
    for name, text in user.client.settings(user.workspace).items():
        (own_home / name).parent.mkdir(parents=True, exist_ok=True)
        (own_home / name).write_text(text)
    # These two name their model in a settings file, and not in a variable.
    flags += ("--host", f"127.0.0.1:{PORT}") * (client_name in ("codex", "opencode"))
    seen = user.run_client(edit_from_a_jail, MELRA, "jail", *flags, "--")

    assert {name: text for name, text in files(user).items() if ".git/" not in name} == {NOTES: "Final\n"}
    assert ("phrase" in seen["asked"], seen["edit"]["status"]) == (False, "verified_success")
    [receipt] = chain(user, "receipt")
    assert (receipt["mode"], receipt["boundary"]) == ("enforced", "jail")
    return user, seen


@pytest.mark.parametrize("client_name", CLIENTS)
def test_a_client_edits_through_melra_and_is_offered_no_other_way(tmp_path, client_name):
    user, seen = edit(tmp_path, client_name)
    assert user.client.own_tools.intersection(seen["offered"]) == set()


@pytest.mark.parametrize("client_name", ["claude-code", "codex"])
def test_left_its_own_tools_a_client_is_stopped_by_the_system(tmp_path, client_name):
    """`test_plain_setup_leaves_a_client_its_own_tools` is the control."""
    user, seen = edit(tmp_path, client_name, "--keep-tools")
    assert user.client.own_tools <= set(seen["offered"])
    by_shell, by_editor = seen["own"]
    assert "read-only file system" in by_shell.lower()
    assert "EROFS" in by_editor or "Failed to write file" in by_editor
