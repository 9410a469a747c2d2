"""Handoffs, on both backends."""

import json

import pytest
import trio

from melra.store.store import open_store
from tests.mesh.agent import OPENS_ON_DIALOG
from tests.mesh.team import do, refusal, result_of
from tests.support.pause import eventually
from tests.support.records import chain, tasks


@pytest.fixture(scope="module")
def one(team):
    return team.reviewer("one")


@pytest.fixture(scope="module")
def two(team):
    return team.reviewer("two")


@pytest.fixture
def gate(team, request):
    """A message whose turn lasts until the test lets it end."""

    class Gate:
        name = f"open-{request.node.originalname}"
        message = do(f"until({name!r})\n'let through'")

        def open(self):
            team.site.put(self.name)

    return Gate()


def prompts(team, name):
    return [each.strip() for each in json.loads(team.ask(name, do("prompts[:-1]")))]


def test_all_of_a_batch_are_collected_in_order_though_the_agents_share_a_counter(team, one, two):
    requests = [{"target": "two", "message": do("sleep(1)\n'second'")}, {"target": "one", "message": "first"}]
    done = team.act("batch_handoff", requests=requests)
    assert [(each["target"], each["output"]) for each in done["completed"]] == [
        ("two", "second"),
        ("one", "heard: first"),
    ]
    assert (done["failed"], done["pendingReceipts"]) == ([], [])
    assert [each["stateChangeSeq"] for each in done["completed"]] == [team.seq("two"), team.seq("one")]


def test_first_leaves_the_rest_pending_and_nothing_is_locked_while_it_waits(team, one, two, gate):
    requests = [{"target": "one", "message": gate.message}, {"target": "two", "message": "quick"}]
    first = team.act("batch_handoff", requests=requests, mode="first")
    assert [each["target"] for each in first["completed"]] == ["two"]
    waiting = team.begin("collect_handoffs", receipts=first["pendingReceipts"])

    team.act("controller_renew", ttl_seconds=1800)
    assert team.ask("two", "again") == "heard: again"
    assert {each["state"] for each in team.look("bridge_status")["reservationLocks"].values()} == {"absent"}
    assert refusal(team.ask, "one", "another") == "handoff_outstanding"
    assert (
        refusal(team.act, "handoff_receipt_abandon", receipt=first["pendingReceipts"][0])
        == "agent_not_quiet:working"
    )
    assert not waiting.done()
    gate.open()
    assert team.answer(result_of(waiting)) == "let through"


def test_a_timeout_says_so_and_the_answer_can_be_had_later_and_again(team, one, gate):
    late = team.act("collect_handoffs", receipts=[token := team.tell("one", gate.message)], timeout_ms=1)
    assert [(each["stage"], each["error"], each["code"]) for each in late["failed"]] == [
        ("collection", "collection_failed", "timeout")
    ]
    assert late["pendingReceipts"] == [token]
    gate.open()
    assert team.answer(team.act("collect_handoffs", receipts=[token.upper()])) == "let through"
    team.ask("one", "something else")
    assert team.answer(team.act("collect_handoffs", receipts=[token])) == "let through"


def test_an_answer_far_longer_than_the_screen_comes_back_whole(team, one):
    answer = team.ask("one", do("'\\n'.join(f'line {n} é' for n in range(30_000))"))
    assert answer == "\n".join(f"line {n} é" for n in range(30_000))


def test_a_dialog_is_not_done_takes_no_typing_and_loses_no_answer(team, one):
    asked = team.act(
        "collect_handoffs", receipts=[token := team.tell("one", do("ask()\n'after the dialog'"))]
    )
    assert (asked["completed"], asked["failed"], asked["pendingReceipts"]) == ([], [], [token])
    assert [(each["status"], "proceed?" in each["output"]) for each in asked["blocked"]] == [
        ("blocked", True)
    ]

    waiting = team.begin("collect_handoffs", receipts=[token])
    [lane] = [each for each in json.loads(team.status())["lanes"] if each["agentName"] == "one"]
    assert (lane["status"], lane["waitingFor"], waiting.done()) == ("blocked", "person", False)
    team.panes.press(one["paneId"], "y")
    assert team.answer(result_of(waiting)) == "after the dialog"
    assert team.ask("one", do("typed_into_dialogs")) == "[]"


@pytest.mark.parametrize("kind", ["claude", "pi"])
def test_a_folder_trust_dialog_is_reported_and_gets_no_prompt(team, kind, tmp_path):
    (tmp_path / OPENS_ON_DIALOG).touch()
    lease = team.reviewer(name := f"wary-{kind}", kind, tmp_path)
    assert team.look("agent_wait_settled", target=name)["agent"]["status"] == "blocked"
    assert refusal(team.ask, name, "yes please") == "agent_blocked"
    team.panes.press(lease["paneId"], "y")
    eventually(lambda: team.look("agent_wait_settled", target=name)["agent"]["status"] != "blocked")
    assert "typed:[]" in team.ask(name, do("f'typed:{typed_into_dialogs}'"))
    team.close(lease)


@pytest.mark.parametrize("kind", ["claude", "pi"])
def test_an_agent_whose_busy_marker_is_out_of_view_is_not_done(team, kind):
    lease = team.reviewer(name := f"stream-{kind}", kind)
    assert "the very end" in team.ask(name, do("stream(5)\n'the very ' + 'end'"))
    team.close(lease)


@pytest.mark.parametrize("swallowed", [1, 2])
def test_a_long_paste_is_submitted_once_or_reported_and_never_joins_the_next(team, one, swallowed):
    message = "\n".join(f"line {n} of {swallowed}" for n in range(100))
    team.ask("one", do(f"swallow_enters({swallowed})"))
    result = team.act("handoff", target="one", message=message)
    # Herdr presses Enter once.
    if (team.backend, swallowed) == ("tmux", 1):
        assert team.answer(result) == f"heard: {message}"
        assert prompts(team, "one").count(message) == 1
        return
    [failed] = result["failed"]
    assert (failed["stage"], failed["error"], result["pendingReceipts"]) == (
        "delivery",
        "delivery_ambiguous",
        [],
    )
    assert (
        team.act("collect_handoffs", receipts=[failed["receipt"]])["failed"][0]["error"]
        == "delivery_ambiguous"
    )
    assert tasks(team.site)[-1]["status"] == "recovery_required"
    assert team.act("handoff_receipt_abandon", receipt=failed["receipt"])["failure"] == "abandoned"
    if (team.backend, swallowed) == ("herdr", 2):
        team.act(
            "handoff_receipt_abandon",
            receipt=team.act("relay", target="one", text="x")["failed"][0]["receipt"],
        )
    assert team.ask("one", "the next") == "heard: the next"
    assert not any("line 0 of" in each and f"of {swallowed}" in each for each in prompts(team, "one"))


def test_a_message_that_a_person_submits_late_is_collected_and_settles_its_task(team, one):
    team.ask("one", do(f"swallow_enters({2 if team.backend == 'tmux' else 1})"))
    result = team.act("handoff", target="one", message="late")
    task_id = team.receipt(result["failed"][0]["receipt"])["taskId"]
    team.panes.press(one["paneId"], "Enter")
    assert team.answer(result) == "heard: late"
    statuses = [each["status"] for each in chain(team.site, "receipt") if each["taskId"] == task_id]
    assert statuses == ["recovery_required", "verified_success"]


def test_a_turn_that_a_person_replaces_does_not_give_its_answer(team, one):
    token = team.tell("one", do("sleep(300)"))
    team.panes.press(one["paneId"], "Escape")
    eventually(lambda: "Interrupted" in team.panes.screen(one["paneId"]))
    team.panes.press(one["paneId"], "mine", "Enter")
    eventually(lambda: "heard: mine" in team.panes.screen(one["paneId"]))
    result = team.act("collect_handoffs", receipts=[token])
    assert (result["completed"], [each["code"] for each in result["failed"]]) == ([], ["cursor_superseded"])
    team.seq("one")


def test_an_interrupt_and_an_error_end_a_handoff_as_failed(team, two):
    token = team.tell("two", do("sleep(300)"))
    team.panes.press(two["paneId"], "Escape")
    assert [each["code"] for each in team.act("collect_handoffs", receipts=[token])["failed"]] == [
        "interrupted"
    ]
    result = team.act("handoff", target="two", message=do("fail_turn()"))
    assert ([each["code"] for each in result["failed"]], result["pendingReceipts"]) == (["agent_failed"], [])
    team.seq("two")
    assert team.ask("two", "well again") == "heard: well again"


def test_one_bad_target_or_message_refuses_the_batch_before_anything_is_typed(team, one, two):
    before, good = len(team.receipts()), {"target": "one", "message": "never typed"}
    for target, message, code in [
        ("nobody", "x", "target_not_leased"),
        (two["paneId"], "x", "target_not_leased"),
        ("one", "x", "target_repeated"),
        ("two", "a\x1b[201~\rb", "message_has_control_character"),
        ("two", "a\x9b", "message_has_control_character"),
        ("two", " \n!rm -rf .", "message_is_command"),
        ("two", "\ufeff/exit", "message_is_command"),
        ("two", " \r\n", "message_empty"),
    ]:
        assert (
            refusal(team.act, "batch_handoff", requests=[good, {"target": target, "message": message}])
            == code
        )
    assert refusal(team.act, "relay", target="one", text="x", submit=False) == "relay_requires_submit"
    assert len(team.receipts()) == before
    assert "never typed" not in prompts(team, "one")


def test_nothing_is_added_to_a_draft_that_would_make_it_a_command(team, one):
    team.panes.press(one["paneId"], "!")
    eventually(lambda: "❯ !" in team.panes.screen(one["paneId"]))
    [refused] = team.act("handoff", target="one", message="rm something")["failed"]
    assert (refused["error"], refused["code"]) == ("delivery_refused", "agent_not_ready")
    team.panes.press(one["paneId"], "BSpace")
    eventually(lambda: "❯ !" not in team.panes.screen(one["paneId"]))
    assert team.ask("one", "rm something") == "heard: rm something"


def test_a_turn_that_another_hook_keeps_going_gives_its_last_answer(team, one):
    spinning = "[(_terminal.say('●', str(n)), sleep(0.2)) for n in range(25)]"
    message = do(
        f"sleep(1)\nhook('Stop', last_assistant_message='a first draft')\n{spinning}\n'the last word'"
    )
    assert team.ask("one", message) == "the last word"


def test_without_hooks_an_unsure_message_holds_up_the_next_until_the_box_is_known_empty(team):
    lease = team.reviewer("plain", "pi")
    team.ask("plain", do(f"swallow_enters({2 if team.backend == 'tmux' else 1})"))
    [failed] = team.act("handoff", target="plain", message="unsent")["failed"]
    assert failed["error"] == "delivery_ambiguous"
    team.panes.press(lease["paneId"], "C-c")
    eventually(lambda: "unsent" not in team.panes.screen(lease["paneId"]))
    team.seq("plain")
    team.act("handoff_receipt_abandon", receipt=failed["receipt"], input_is_empty=True)
    team.ask("plain", do(f"swallow_enters({2 if team.backend == 'tmux' else 1})"))

    [failed] = team.act("handoff", target="plain", message="unsent")["failed"]
    team.act("handoff_receipt_abandon", receipt=failed["receipt"])
    assert refusal(team.ask, "plain", "the next") == "agent_has_draft"
    team.close(lease)


def test_text_stays_text(team, one):
    # Herdr's own rules would take an echo of these words for a dialog.
    quoted = "Do you want to proceed? esc to cancel" if team.backend == "tmux" else ""
    message = f"Größe\t#(touch x) #{{pane_id}} $(id) `id` \\;\r\n{quoted};"
    assert team.ask("one", message) == "heard: " + message.replace("\r\n", "\n")


async def unsealed_tasks(site):
    def read(records):
        found = [records.tasks.get(each["id"]) for each in tasks(site)]
        return [(records.tasks.plan(each).to_json(), records.tasks.progress(each.id)) for each in found]

    async with open_store(site.home, {}, create=False) as store:
        return await store.read(read)


def test_no_prompt_answer_or_token_is_in_a_receipt_a_log_or_the_store(team, one):
    assert team.ask("one", do("'ans' + 'wer-8271' # prompt-4410")) == "answer-8271"
    home, secrets = team.site.home, ["prompt-4410", "answer-8271", team.credentials["controller_fence_token"]]
    kept = [*home.glob("melra.sqlite*"), *home.glob("*.log"), team.site.folder / "bridge.log"]
    shown = [team.receipts(), team.look("controller_list"), team.status(), chain(team.site, "receipt")]
    shown.append(trio.run(unsealed_tasks, team.site))
    everything = b"".join(path.read_bytes() for path in kept) + json.dumps(shown).encode()
    assert [each for each in secrets if each.encode() in everything] == []
    assert team.receipts()[-1]["receipt"].encode() in everything
