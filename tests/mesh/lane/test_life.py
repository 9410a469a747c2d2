"""However a lane ends, or fails to start, it says why and leaves nothing behind."""

import os
import signal
import subprocess

import psutil
import pytest

from melra.mesh.turns import lane_resource
from tests.mesh.lane.lanes import LANE, hosting, with_scripted_agent
from tests.support.pause import eventually, has_ended
from tests.support.records import chain
from tests.support.site import SYSTEM_PATH, Site


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with hosting(with_scripted_agent(Site(tmp_path_factory.mktemp("life")))) as host:
        yield host


def process_of(lane):
    return psutil.Process(int(lane.pane.told("pane_pid")))


def assert_ends(lane, start, processes=()):
    assert lane.ended().startswith(start)
    assert not lane.home.exists()
    assert not lane.host.book(lambda page: page.records.leases.is_held(lane_resource(lane.lease.key)))
    eventually(lambda: all(map(has_ended, processes)))


def test_an_agent_gets_its_arguments_and_its_exit_is_recorded(host):
    lane = host.start(arguments=["--model", "a b"]).reads("ready")
    assert lane.do("sys.argv[-2:]") == ["--model", "a b"]
    lane.send("do\nos.makedirs('/run/agent/locked/in'); sh('chmod 0 ~/locked ~'); os._exit(7)")
    assert_ends(lane, "agent_exited: claude exited with code 7.")
    owner = f"lane:one:{lane.lease.key[:8]}"
    assert [each["event"] for each in chain(host.site, "jail") if each["owner"] == owner] == [
        "started",
        "ended",
    ]


@pytest.mark.parametrize("how", ["pane closed", "SIGTERM", "lease ended"])
def test_a_running_agent_is_stopped(host, how):
    lane = host.start().reads("ready")
    processes = [process_of(lane), *process_of(lane).children(recursive=True)]
    if how == "pane closed":
        host.tmux("kill-pane", "-t", lane.pane.id)
        eventually(lambda: lane.activity.ended)
        assert_ends(lane, "lane_stopped: The lane was sent SIGHUP.", processes)
    elif how == "SIGTERM":
        processes[0].terminate()
        assert_ends(lane, "lane_stopped: The lane was sent SIGTERM.", processes)
    else:
        host.put(lane.lease.but(state="closed"))
        assert_ends(lane, "lease_ended: ", processes)


def test_a_signal_during_the_start_is_recorded(host):
    lane = host.start()
    process = process_of(lane)

    def holds_signals_back():
        with open(f"/proc/{process.pid}/status") as status:
            mask = next(int(line.split()[1], 16) for line in status if line.startswith("SigBlk"))
        return mask >> (signal.SIGTERM - 1) & 1 and "melra.mesh.lane" in process.cmdline()

    eventually(lambda: holds_signals_back() or lane.activity)
    process.terminate()
    assert_ends(lane, "lane_stopped: ", [process])


def test_the_home_of_a_lane_that_was_killed_goes_with_the_next_start(host):
    living, killed = host.start(), host.start()
    living.reads("ready")
    process = process_of(killed.reads("ready"))
    processes = [process, *process.children(recursive=True)]
    process.kill()
    eventually(lambda: all(map(has_ended, processes)))
    assert killed.home.exists()
    host.start().reads("ready")
    assert (killed.home.exists(), living.home.exists()) == (False, True)

    for lease_id in (living.lease.key, killed.lease.key, "unheard-of"):
        again = subprocess.run([*LANE, lease_id], env=host.environment, capture_output=True, text=True)
        assert (again.returncode, again.stderr[:25]) == (1, "melra: lane_not_expected:")
    assert living.ask("still there?") == "heard: still there?"


@pytest.mark.parametrize(
    ("kind", "variable", "code"),
    [
        ("pi", "UNUSED=1", "lane_kind_unknown"),
        ("claude", "MELRA_POLICY=/nonexistent.json", "policy_"),
        ("claude", "MELRA_UNHINGED=1", "enforced_mode_refuses_unsafe_local"),
        ("claude", "ANTHROPIC_BASE_URL=nonsense", "setting_invalid:ANTHROPIC_BASE_URL"),
    ],
)
def test_a_start_that_fails_says_why(host, kind, variable, code):
    assert_ends(host.start(kind, variables=[variable]), code)


def test_an_agent_that_is_not_installed_is_named(host, tmp_path):
    for program in ("bwrap", "git"):
        found = next(path for each in SYSTEM_PATH.split(":") if os.path.exists(path := f"{each}/{program}"))
        (tmp_path / program).symlink_to(found)
    lane = host.start(variables=[f"PATH={tmp_path}"])
    assert_ends(lane, "terminal_command_not_found:claude")
