"""The real clients, set up by `melra setup` and driven by a scripted model."""

import hashlib
import json

import pytest

from melra.serve.server import offered_tools
from tests.clients_real.clients import BY_EDITOR, BY_SHELL, CLIENTS
from tests.clients_real.scripts import BY_MELRA, NOTES, NOTES_TEXT, every_way_to_write, whole_life
from tests.clients_real.user import User
from tests.support.records import chain, files, tasks

pytestmark = pytest.mark.slow


@pytest.fixture(params=CLIENTS)
def user(request, tmp_path):
    return User(tmp_path, request.param)


def text_files(user):
    return {name: text for name, text in files(user).items() if name.endswith(".txt")}


def assert_melra_is_offered(user, seen):
    expected = {user.client.prefix + name for name in offered_tools(harness_tools=True)}
    assert expected - set(seen["offered"]) == set()


def test_a_client_goes_from_discovery_to_receipt(user):
    user.set_up()
    seen = user.run_client(whole_life)

    assert_melra_is_offered(user, seen)
    assert seen["unapproved"] == {"status": "awaiting_approval", "written": False}
    assert (user.workspace / NOTES).read_text() == NOTES_TEXT
    assert not seen["outlived_cancelling"]
    ends = [(task["status"], task.get("error")) for task in tasks(user)]
    assert ends == [("verified_success", None), ("cancelled", "task_cancelled")]

    written, cancelled = chain(user, "receipt")
    digest = hashlib.sha256(NOTES_TEXT.encode()).hexdigest()
    assert written["changes"] == [{"kind": "created", "type": "file", "path": NOTES, "after": digest}]
    assert written["policyDecision"]["approval"]["channel"] == "in_band"
    assert [receipt["sandbox"]["backend"] for receipt in (written, cancelled)] == ["bubblewrap"] * 2

    # A client that cut or reworded a result would hand the model a receipt that no longer checks.
    assert [answer["receipts"] for answer in seen["receipts"]] == [[written], [cancelled]]
    received = user.folder / "received.json"
    received.write_text(json.dumps(seen["receipts"][0]))
    for arguments in ((), (received, "--partial")):
        verified = user.cli("verify", *arguments)
        assert verified.returncode == 0, verified.stdout + verified.stderr


def test_plain_setup_leaves_a_client_its_own_tools(user):
    """The control for the next test, with the same script and the same permissions."""
    user.set_up()
    seen = user.run_client(every_way_to_write)

    assert user.client.own_tools <= set(seen["offered"])
    assert text_files(user) == {BY_SHELL: "shell\n", BY_EDITOR: "editor\n", BY_MELRA: "melra\n"}


def test_with_its_own_tools_disabled_a_client_writes_only_through_melra(user):
    user.set_up("--disable-builtin-tools")
    seen = user.run_client(every_way_to_write)

    assert user.client.own_tools.intersection(seen["offered"]) == set()
    assert_melra_is_offered(user, seen)
    assert text_files(user) == {BY_MELRA: "melra\n"}
    [receipt] = chain(user, "receipt")
    assert (receipt["status"], receipt["footprint"]["write"]) == ("verified_success", [BY_MELRA])
