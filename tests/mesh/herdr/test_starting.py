import json
import os
import shutil

import psutil
import pytest
import trio

from melra.contract.errors import MelraError
from melra.mesh.herdr.launch import launch_line
from tests.mesh.herdr.rig import rigged, until

AWKWARD = "it's \"a\" $HOME `id` $(id) \\ \\\\ \\' !! %s ~ * {a,b} ; # \t \n é 日本 \x1b[201~ \x03 \\"
RECORDER = """
import json, os, sys, time
with open(sys.argv[1] + ".new", "w") as file:
    json.dump({"args": sys.argv[2:], "env": dict(os.environ), "cwd": os.getcwd(), "pid": os.getpid()}, file)
os.rename(sys.argv[1] + ".new", sys.argv[1])
time.sleep(300)
"""


async def recorded(rig, tab, lease, *args, **env):
    path = rig.site.folder / "recorded.json"
    await rig.run_lane(tab, lease, ["/usr/bin/python3", "-Xutf8", "-c", RECORDER, str(path), *args], env)
    await until(trio.Path(path).exists)
    return json.loads(path.read_text())


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
async def test_a_lane_replaces_the_shell_and_gets_its_words_unchanged(site, shell):
    assert shutil.which(shell), f"{shell} is missing: run scripts/setup --tests"
    # With no such file zsh asks questions.
    (site.user_home / ".zshrc").write_text("setopt rc_quotes; cd /\n")
    (site.user_home / ".bashrc").write_text("cd /\n")
    # Or fish leaves a process behind, which makes completions.
    (site.user_home / ".local/share/fish/generated_completions").mkdir(parents=True)
    (cwd := site.workspace / AWKWARD).mkdir()
    async with rigged(site, site.folder / AWKWARD, SHELL=shutil.which(shell)) as rig:
        tab, lease = await rig.reserve("writer", cwd=cwd)
        words = [AWKWARD, "", "-x", "a=b", "long " * 5000]
        seen = await recorded(rig, tab, lease, *words, ODD=AWKWARD, **{"not a name": "left out"})

        assert (seen["args"], seen["env"]["ODD"], seen["cwd"]) == (words, AWKWARD, str(cwd))
        assert (seen["env"]["HERDR_AGENT"], seen["env"]["HERDR_PANE_ID"]) == ("claude", tab.pane_id)
        assert seen["pid"] == rig.server.session.pane(tab.pane_id).shell_pid

        async def is_leased():
            return (await rig.agent("writer")).is_of(lease)

        await until(is_leased)
        assert not rig.sent("agent.start")
        assert os.listdir(rig.book.store.home / "mesh") == []


async def test_a_lane_waits_for_a_start_up_file_that_reads_the_terminal(site):
    (site.user_home / ".bashrc").write_text("read -r -t 1\n")
    async with rigged(site, SHELL="/bin/bash") as rig:
        assert (await recorded(rig, *await rig.reserve("writer"), "arrived"))["args"] == ["arrived"]


async def test_a_lane_that_cannot_start_leaves_no_shell(rig):
    tab, lease = await rig.reserve("writer")
    with pytest.raises(MelraError, match=r"^agent_start_failed"):
        await rig.run_lane(tab, lease, ["/no/such/program"])
    assert rig.server.pane_ids() == [rig.server.root_pane]


async def test_a_line_that_is_read_after_the_start_was_given_up_runs_nothing(rig):
    tab, lease = await rig.reserve("writer")
    with launch_line(rig.site.home, ["touch", "ran"], {}, lease.cwd) as line:
        (script,) = (rig.site.home / "mesh").iterdir()
        assert script.stat().st_mode & 0o777 == 0o600
    rig.server.call("pane.send_input", pane_id=tab.pane_id, text=line, keys=["enter"])

    async def has_closed():
        return not await rig.panes.is_open(tab)

    await until(has_closed)
    assert not (rig.site.workspace / "ran").exists()


async def test_a_lane_is_never_typed_into_another_terminal_with_the_same_pane_id(rig):
    tab, lease = await rig.reserve("writer")
    rig.server.restart()
    assert tab.pane_id in rig.server.pane_ids()
    with pytest.raises(MelraError, match=r"^agent_start_failed"):
        await rig.run_lane(tab, lease)
    assert not rig.sent("pane.send_input")


async def test_a_name_that_is_taken_is_refused(rig):
    await rig.by_hand("writer")
    with pytest.raises(MelraError, match=r"^herdr_agent_name_taken"):
        await rig.run_lane(*await rig.reserve("writer"))


async def test_an_enforced_lease_is_never_started_bare(rig):
    tab, lease = await rig.reserve("writer", "pi")
    with pytest.raises(MelraError, match=r"^agent_start_failed"):
        await rig.panes.start_agent(tab, lease.but(enforced=True), 60_000)
    assert not rig.sent("agent.start")

    await rig.panes.start_agent(tab, lease.but(arguments=["--model", "it's big"]), 60_000)
    assert (await rig.becomes("writer", "idle")).is_of(lease)
    (program,) = psutil.Process(rig.server.session.pane(tab.pane_id).shell_pid).children()
    assert program.cmdline()[-2:] == ["--model", "it's big"]


async def test_a_bare_agent_is_unknown_until_herdr_has_it_ready(rig):
    rig.server.session.grace_seconds = 300
    tab, lease = await rig.reserve("helper", "pi")
    await rig.panes.start_agent(tab, lease, 300_000)
    await rig.herdr_says("helper", "idle")
    assert (await rig.agent("helper")).status == "unknown"

    rig.server.session.pane(tab.pane_id).occupant.rules_from = 0
    await rig.becomes("helper", "idle")


async def test_a_busy_pane_is_tried_again_while_time_remains(rig):
    tab, lease = await rig.reserve("helper", "pi")
    rig.server.call("pane.send_input", pane_id=tab.pane_id, text="sh -c 'echo $((6*7)); cat'", keys=["enter"])
    await rig.shows(tab.pane_id, "42")
    with pytest.raises(MelraError, match=r"^herdr_agent_pane_busy"):
        await rig.panes.start_agent(tab, lease, 3001)
    assert len(rig.sent("agent.start")) == 1

    async def was_retried():
        return len(rig.sent("agent.start")) > 3

    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.panes.start_agent, tab, lease, 60_000)
        await until(was_retried)
        rig.server.press(tab.pane_id, "C-d")
    await rig.becomes("helper", "idle")
    budgets = [each["timeout_ms"] for each in rig.sent("agent.start")[1:]]
    assert budgets == sorted(set(budgets), reverse=True)


async def test_no_other_refusal_is_tried_again(rig):
    tab, lease = await rig.reserve("helper", "nonesuch")
    with pytest.raises(MelraError, match=r"^herdr_unsupported_agent_kind"):
        await rig.panes.start_agent(tab, lease, 60_000)
    assert len(rig.sent("agent.start")) == 1


async def test_names_are_refused_ahead_exactly_as_herdr_would(rig):
    pane_id = (await rig.by_hand("first")).pane_id
    for name in ("a", "a-b_9", "a" * 32):
        rig.panes.refuse_name(name)
        rig.server.call("agent.rename", target=pane_id, name=name)
    for name in ("", "Writer", "9lives", "a.b", "a" * 33, "a\n"):
        with pytest.raises(MelraError, match=r"^herdr_invalid_agent_name"):
            rig.panes.refuse_name(name)
        with pytest.raises(Exception, match="invalid_agent_name"):
            rig.server.call("agent.rename", target=pane_id, name=name)
