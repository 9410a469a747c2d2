import psutil
import pytest

from melra.contract.errors import MelraError
from melra.mesh.panes import Tab
from tests.support.pause import eventually, has_ended


async def test_a_tab_opens_unfocused_in_its_parents_workspace(rig):
    spare = await rig.panes.open_tab(None, "spare", "/")
    parent = rig.server.move_pane(spare.pane_id)
    tab = await rig.panes.open_tab(parent, "writer", str(rig.site.user_home))

    pane = (await rig.panes.query("pane.get", {"pane_id": tab.pane_id}))["result"]["pane"]
    assert (pane["workspace_id"], pane["focused"], pane["cwd"]) == ("w2", False, str(rig.site.user_home))
    assert pane["terminal_id"] == tab.terminal
    assert (await rig.panes.query("tab.get", {"tab_id": pane["tab_id"]}))["result"]["tab"][
        "label"
    ] == "writer"
    with pytest.raises(MelraError, match=r"^pane_not_found"):
        await rig.panes.open_tab(spare.pane_id, "writer", "/")


async def test_a_tab_opens_in_a_herdr_that_has_no_workspace(rig):
    rig.server.kill_pane(rig.server.root_pane)
    tab = await rig.panes.open_tab(None, "writer", "/")
    assert rig.server.pane_ids() == [tab.pane_id]


async def test_a_moved_pane_is_still_open_and_is_closed_where_it_is(rig):
    agent = await rig.by_hand("helper")
    tab = Tab(agent.pane_id, agent.terminal)
    (program,) = psutil.Process(rig.server.session.pane(tab.pane_id).shell_pid).children()
    moved = rig.server.move_pane(tab.pane_id)
    assert await rig.panes.is_open(tab)
    assert await rig.agent("helper") == agent._replace(pane_id=moved)

    await rig.panes.close(tab)
    assert not await rig.panes.is_open(tab)
    assert rig.server.pane_ids() == [rig.server.root_pane]
    eventually(lambda: has_ended(program))


async def test_a_pane_that_moves_as_it_is_closed_is_followed(rig):
    tab, methods = await rig.panes.open_tab(None, "writer", "/"), rig.server.methods

    def move_first(pane_id):
        del methods.pane_close
        methods.pane_move(pane_id, {"type": "new_workspace"})
        return methods.pane_close(pane_id)

    methods.pane_close = move_first
    await rig.panes.close(tab)
    assert len(rig.sent("pane.close")) == 2
    assert rig.server.pane_ids() == [rig.server.root_pane]


async def test_another_terminal_with_the_same_pane_id_is_left_alone(rig):
    tab = await rig.panes.open_tab(None, "writer", "/")
    rig.server.restart()
    assert not await rig.panes.is_open(tab)
    await rig.panes.close(tab)
    assert tab.pane_id in rig.server.pane_ids()


async def test_reading_gives_the_last_lines_and_at_most_a_thousand(rig):
    pane_id = rig.server.root_pane

    async def run(command, last):
        rig.server.call("pane.send_input", pane_id=pane_id, text=command, keys=["enter"])
        await rig.shows(pane_id, last)

    await run("printf '\\na%s\\n' 1 2; read _", "a2")
    assert await rig.panes.read(pane_id, "visible", 1) == "a2"
    rig.server.press(pane_id, "Enter")
    await run("seq 1500; printf '%0200d\\n' 7; read _", "007")
    unwrapped = (await rig.panes.read(pane_id, "recent-unwrapped", 2000)).split("\n")
    assert unwrapped == [*map(str, range(502, 1501)), f"{7:0200}"]
    assert await rig.panes.read(pane_id, "recent", 2) == f"{0:0120}\n{7:080}"
    with pytest.raises(MelraError, match=r"^pane_not_found"):
        await rig.panes.read("w9:p9", "visible", 1)


async def test_queries_give_herdrs_envelope_and_can_change_nothing(rig):
    await rig.by_hand("helper")
    for method, params, kind in [
        ("agent.list", {}, "agent_list"),
        ("agent.get", {"target": "helper"}, "agent_info"),
        ("pane.list", {"workspace_id": "w1"}, "pane_list"),
        ("tab.list", {}, "tab_list"),
        ("workspace.list", {}, "workspace_list"),
        ("workspace.get", {"workspace_id": "w1"}, "workspace_info"),
    ]:
        envelope = await rig.panes.query(method, params)
        assert (list(envelope), envelope["result"]["type"]) == (["id", "result"], kind)
        assert envelope["result"] == rig.server.call(method, **params)
    with pytest.raises(MelraError, match=r"^agent_not_found"):
        await rig.panes.query("agent.get", {"target": "nobody"})
    with pytest.raises(MelraError, match=r"^herdr_tab_not_found"):
        await rig.panes.query("tab.get", {"tab_id": "w9:t9"})
    with pytest.raises(MelraError, match=r"^herdr_request_invalid"):
        await rig.panes.query("pane.close", {"pane_id": rig.server.root_pane})
    assert not rig.sent("pane.close")
