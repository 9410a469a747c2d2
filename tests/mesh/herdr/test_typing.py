import json

import pytest

from melra.contract.errors import MelraError
from melra.mesh.herdr import Herdr
from melra.mesh.panes import NothingTyped
from tests.mesh.agent import OPENS_ON_DIALOG
from tests.mesh.herdr.session import Refused

SECRET = "the-plan-is-secret"


async def test_a_long_message_arrives_whole_and_once(rig):
    agent = await rig.by_hand("helper")
    lines = ["do", "write('heard', json.dumps(prompts)); 6 * 7000", *(f"# {n}\té;" for n in range(100))]
    await rig.panes.prompt(agent, "\r\n".join(lines))
    await rig.shows(agent.pane_id, "42000")
    assert json.loads((rig.site.workspace / "heard").read_text()) == ["\n".join(lines)]


@pytest.mark.parametrize("protocol", [17, 20])
async def test_nothing_is_typed_into_a_dialog(rig, protocol):
    rig.server.methods.protocol = protocol
    agent = await rig.by_hand("helper")
    await rig.panes.prompt(agent, "do\nask(); f'typed: {typed_into_dialogs}'")
    await rig.becomes("helper", "blocked")

    with pytest.raises(NothingTyped, match=r"^agent_blocked"):
        await rig.panes.prompt(agent, "message")
    with pytest.raises(NothingTyped, match=r"^agent_blocked"):
        await rig.panes.clear_input(agent)
    rig.server.press(agent.pane_id, "y")
    await rig.shows(agent.pane_id, "typed: []")


async def test_an_old_herdr_left_to_itself_types_into_a_dialog(rig):
    agent = await rig.by_hand("helper")
    await rig.panes.prompt(agent, "do\nask(); f'typed: {typed_into_dialogs}'")
    await rig.becomes("helper", "blocked")
    with pytest.raises(Refused, match="agent_blocked"):
        rig.server.call("agent.prompt", target="helper", text="refused")

    rig.server.methods.protocol = 17
    rig.server.call("agent.prompt", target="helper", text="eaten")
    rig.server.press(agent.pane_id, "y")
    await rig.shows(agent.pane_id, "typed: ['eaten'")


async def test_a_dialog_that_herdr_has_yet_to_see_is_not_typed_into(rig):
    rig.server.session.grace_seconds = 300
    rig.site.put(OPENS_ON_DIALOG)
    tab, lease = await rig.reserve("writer")
    await rig.run_lane(tab, lease)
    await rig.book.write(lambda page: page.put(lease.but(enforced=False)))
    await rig.shows(tab.pane_id, "Trust this folder?")

    with pytest.raises(NothingTyped, match=r"^agent_blocked"):
        await rig.panes.prompt(await rig.becomes("writer", "idle"), "message")
    assert not rig.sent("agent.prompt")


async def test_only_the_same_agent_is_prompted_and_only_when_quiet(rig):
    agent = await rig.by_hand("helper")
    for change in ({"terminal": "term_0"}, {"name": "other"}, {"kind": "codex"}, {"cwd": "/"}):
        with pytest.raises(NothingTyped, match=r"^agent_not_found"):
            await rig.panes.prompt(agent._replace(**change), "message")

    await rig.panes.prompt(agent, "do\nsleep(300)")
    await rig.becomes("helper", "working")
    with pytest.raises(NothingTyped, match=r"^agent_not_ready"):
        await rig.panes.prompt(agent, "message")
    assert len(rig.sent("agent.prompt")) == 1


async def test_a_message_that_cannot_be_pasted_is_refused_unquoted(rig):
    agent = await rig.by_hand("helper")
    for text, code in {
        "\x1b[201~": "message_invalid",
        "\r": "message_invalid",
        "\x9b": "message_invalid",
        "\ud800": "herdr_request_invalid",
        "x" * (1 << 20): "herdr_request_too_large",
    }.items():
        with pytest.raises(NothingTyped, match=rf"^{code}") as refusal:
            await rig.panes.prompt(agent, SECRET + text)
        assert SECRET not in str(refusal.value)
    assert not rig.sent("agent.prompt")
    with pytest.raises(NothingTyped, match=r"^herdr_empty_agent_prompt"):
        await rig.panes.prompt(agent, "")


@pytest.mark.parametrize(
    ("code", "is_sure"),
    [("agent_blocked", True), ("agent_not_ready", True), ("agent_prompt_failed", False), ("new", False)],
)
async def test_only_a_known_refusal_means_that_nothing_was_typed(rig, code, is_sure):
    def refuse(target, text):
        raise Refused(code, f"could not send {text}")

    agent = await rig.by_hand("helper")
    rig.server.methods.agent_prompt = refuse
    with pytest.raises(MelraError, match=code) as refusal:
        await rig.panes.prompt(agent, SECRET)
    assert isinstance(refusal.value, NothingTyped) == is_sure
    assert SECRET not in str(refusal.value)


async def test_nothing_is_typed_when_herdr_is_away(rig):
    away = Herdr({"HERDR_SOCKET_PATH": str(rig.site.folder / "none")}, rig.book)
    with pytest.raises(NothingTyped, match=r"^herdr_unavailable"):
        await away.prompt(await rig.by_hand("helper"), "message")


async def test_clearing_empties_the_box_and_never_quits_the_agent(rig):
    agent = await rig.by_hand("helper")
    rig.server.press(agent.pane_id, "draft")
    await rig.panes.clear_input(agent)
    await rig.panes.clear_input(agent)
    await rig.panes.prompt(agent, "hello")
    await rig.shows(agent.pane_id, "heard: hello")
