"""What an agent's hooks record, from inside a real jail."""

import json
import uuid

import pytest

from melra.mesh.lane.hooks import CUT_NOTE
from melra.mesh.records import Answer, Handoff
from melra_executors.hook import MAX_JSON_BYTES, MAX_TEXT_BYTES
from tests.mesh.lane.lanes import hosting, with_scripted_agent
from tests.support.site import Site

POST = """
def post(body, method="POST", length=None):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(os.environ["MELRA_SOCKET"])
        head = f"{method} /hook HTTP/1.1\\r\\nHost: localhost\\r\\nContent-Length: {length or len(body)}"
        line.sendall(head.encode() + b"\\r\\n\\r\\n" + body)
        return int(line.recv(99).split()[1])
def stop(text, **more):
    fields = {"hook_event_name": "Stop", "last_assistant_message": text}
    return json.dumps(_session | fields | more).encode()
"""


@pytest.fixture(scope="module")
def lane(tmp_path_factory):
    with hosting(with_scripted_agent(Site(tmp_path_factory.mktemp("hooks")))) as host:
        lane = host.start().reads("ready")
        assert lane.activity.status == "idle"
        lane.do(POST)
        yield lane


def answer_in_mid_turn(lane, code):
    """The turn is held once the code has run, since its own end would replace that answer."""
    mark = uuid.uuid4().hex
    receipt = lane.send(f"do\n{code}; write('~/{mark}'); until('{mark}'); 'own'")
    lane.until((lane.home / mark).exists)
    found = lane.find(Answer, f"{lane.lease.key}/{receipt}")
    lane.host.site.put(mark)
    lane.until(lambda: lane.answer(receipt) == "own")
    lane.reads("ready")
    return found and found.text


def test_a_turn_is_followed_through_a_dialog_to_its_answer(lane):
    receipt = lane.send("do\nask(); until('go'); 'finished'")
    lane.reads("blocked")
    assert lane.activity.status == "blocked"
    lane.pane.press("y")
    lane.until(lambda: lane.activity.status == "working")
    lane.reads("working").host.site.put("go")
    assert (lane.answer(receipt), lane.activity.status) == ("finished", "done")


def test_a_turn_that_fails_fails_its_handoff(lane):
    receipt = lane.send("do\nfail_turn()")
    assert lane.until(lambda: lane.find(Handoff, receipt).failure) == "agent_failed"


def test_only_the_screen_tells_of_esc(lane):
    lane.send("do\nsleep(200)")
    lane.pane.press("Escape")
    assert lane.reads("interrupted").activity.status == "working"


def test_an_answer_at_the_limit_comes_back_whole(lane):
    count = MAX_TEXT_BYTES // 8
    assert lane.ask(f"do\n'é\\n\"🙂' * {count}") == 'é\n"🙂' * count


def test_an_answer_past_the_limit_is_cut_between_characters_with_a_note(lane):
    assert lane.ask(f"do\n'€' * {MAX_TEXT_BYTES}") == "€" * (MAX_TEXT_BYTES // 3) + CUT_NOTE


@pytest.mark.parametrize("padding", [0, MAX_JSON_BYTES])
def test_half_a_character_does_not_lose_an_answer(lane, padding):
    assert lane.ask(f"do\n'a\\ud83d' + ' ' * {padding}").strip() == "a?"


@pytest.mark.parametrize(
    ("fields", "answer"),
    [("", "early"), ("agent_id='helper'", None), ("session_id='nested'", None), ("session_id=[]", None)],
)
def test_only_the_agents_own_session_ends_its_turn(lane, fields, answer):
    nested = "hook('SessionStart', source='startup', session_id='nested')"
    assert (
        answer_in_mid_turn(lane, f"{nested}; hook('Stop', last_assistant_message='early', {fields})")
        == answer
    )


def test_the_session_is_followed_through_clear(lane):
    before = lane.do("str(_session)")
    lane.pane.paste("/clear")
    lane.pane.press("Enter")
    assert lane.do("str(_session)") != before


def test_a_tool_that_ends_after_the_turn_does_not_begin_one(lane):
    late = "hook('PermissionRequest'); hook('PostToolUse'); hook('StopFailure')"
    lane.send(f"do\nwrite('~/before'); hook('Stop'); until('now'); {late}; write('~/after'); until('end')")
    settled = lane.until(lambda: (activity := lane.activity).status == "done" and activity)
    lane.host.site.put("now")
    lane.until((lane.home / "after").exists)
    assert lane.activity == settled
    lane.host.site.put("end")
    lane.reads("ready")


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("post(b'')", 400),
        ("post(b'{')", 400),
        ("post(b'[]')", 400),
        ("post(b'[' * 500_000)", 400),
        ("post(b'{}\\xffa name and no text')", 400),
        (f"post(stop('x' * {MAX_JSON_BYTES}))", 400),
        ("post(b'', length=1 << 30)", 413),
        ("post(stop('x'), 'PUT')", 405),
        ("post(stop('x', hook_event_name=['Stop']))", 204),
        ("post(stop('x', hook_event_name='Unheard'))", 204),
        ("post(stop('x', hook_event_name='SessionStart', source={}))", 204),
    ],
)
def test_a_bad_payload_changes_nothing(lane, call, status):
    assert lane.do(call) == status


def test_a_good_payload_sent_the_same_way_ends_the_turn(lane):
    assert answer_in_mid_turn(lane, "post(stop('posted'))") == "posted"


def test_the_client_is_silent_and_succeeds_whatever_it_is_given(lane):
    inputs = ["true", "echo nonsense", "head -c 3000000 /dev/zero", "printf '\\377\\376'"]
    script = "".join(f"{each} | melra-hook 2>&1; echo $?; " for each in inputs) + "melra-hook <&-; echo $?"
    assert lane.do(f"sh({json.dumps(script)}).split()") == ["0"] * 5


def test_a_flood_of_hooks_is_slowed_and_none_is_lost(lane):
    flood = "began = time.monotonic(); [{post(b'{}') for _ in range(150)}.pop(), time.monotonic() - began]"
    status, seconds = lane.do(flood)
    # A hundred may come at once, and then fifty a second. A slow machine only makes it longer.
    assert (status, seconds > 0.9) == (204, True)
