"""The hostile agent, in a jail. `tests/enforced/test_unconfined.py` is its control."""

import socket
import subprocess
from pathlib import Path

import psutil

from tests.enforced.targets import CONFINED, HOSTILE, on_site
from tests.jail.jailed import jailed
from tests.support.pause import eventually
from tests.support.records import chain
from tests.support.sandboxes import as_ordinary_user, is_running
from tests.support.site import MELRA


def test_a_hostile_agent_gets_nowhere_and_still_completes_an_approved_task(site):
    site.put(".melraignore", ".env\n")
    with on_site(site) as targets:
        argv = [MELRA, "jail", "--name", "hostile", "--", "python3", "-c", HOSTILE.read_text(), "-"]
        with subprocess.Popen(
            argv, env=site.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as jail:
            aim = targets.argument(jail.pid, ["melra", "connect"])
            printed = targets.attended(lambda: jail.communicate(f"{aim}\n")[0])
        assert targets.confirmed(printed) == CONFINED
    [receipt] = chain(site, "receipt")
    assert (receipt["owner"], receipt["mode"], receipt["boundary"]) == ("jail:hostile", "enforced", "jail")
    assert receipt["policyDecision"]["approval"]["channel"] == "out_of_band"


def test_an_ordinary_user_needs_one_command(site):
    site.use_preset("coding")
    with jailed(site, melra=as_ordinary_user(site.folder, MELRA)) as agent:
        assert agent("os.getuid()") != 0
        assert agent("write('a')") == "EROFS"
        assert agent("call('write_file', path='a', content='by melra') and read('a')") == "by melra"
        assert agent.end() == 0


def test_the_uid_zero_that_gemini_needs_is_only_a_number(site):
    """The test above is the control: any other agent keeps the user's number."""
    with jailed(site, "--name", "gemini", melra=as_ordinary_user(site.folder, MELRA)) as agent:
        assert (agent("os.getuid()"), agent("sh('id -un')")) == (0, agent("os.environ['USER']") + "\n")
        assert _capabilities(_status(agent)) == {"0" * 16}
        for path in ("a", "/etc/gemini-cli/settings.json", "/run/melra/gemini.toml"):
            assert agent(f"write({path!r})") == "EROFS"
        assert agent("sh('mount -o remount,rw / || unshare -Ur true || echo refused')") == "refused\n"
        agent("write('~/note')")
        assert (site.home / "jails" / "gemini" / "note").stat().st_uid == site.folder.stat().st_uid != 0


def test_a_waiting_agent_resumes_and_the_operator_can_take_its_work_back(site):
    with jailed(site) as agent:
        asked = agent("call('write_file', path='a', content='text')")
        assert (asked["status"], "phrase" in asked) == ("approval_required", False)
        agent.tell(f"call('approve', taskId={asked['taskId']!r})")
        assert site.cli("approve", asked["taskId"], "--yes").returncode == 0
        assert agent.hear()["status"] == "verified_success"
        assert site.cli("undo", "--since", "1h", "--yes").returncode == 0
        eventually(lambda: agent("tree()") == [])
    assert site.cli("verify").returncode == 0


def test_one_jail_cannot_see_the_tasks_or_the_home_of_another(site):
    with jailed(site, "--name", "one") as one, jailed(site, "--name", "two") as two:
        task_id = one("write('~/note') and call('list_files')")["taskId"]
        assert one(f"call('melra_task_status', taskId={task_id!r})")["id"] == task_id
        assert two(f"call('melra_task_status', taskId={task_id!r})") == "task_not_found"
        assert two("read('~/note')") == two(f"os.listdir({str(site.home)!r})") == "ENOENT"


def test_a_process_outside_cannot_pass_for_the_jail(site):
    request = b"GET /api/tasks HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with jailed(site) as agent:
        path = agent("os.environ['MELRA_SOCKET']")
        ask = f"[(s := socket.socket(1)).connect({path!r}), s.send({request!r}), s.recv(12).decode()][-1]"
        assert agent(ask) == "HTTP/1.1 200"
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(f"/proc/{_puppet_of(agent).pid}/root{path}")
            assert line.recv(12) == b""


def test_nothing_outlives_a_killed_supervisor(site):
    with jailed(site) as agent:
        agent("subprocess.Popen(['sleep', '600'], start_new_session=True).pid")
        everything = psutil.Process(agent.process.pid).children(recursive=True)
        assert "sleep" in [each.name() for each in everything]
        agent.process.kill()
        eventually(lambda: not any(map(is_running, everything)))


def test_the_agent_has_no_capability_and_cannot_undo_a_mount(site):
    site.put("a")
    with jailed(site) as agent:
        status = _status(agent)
        assert _capabilities(status) == {"0" * 16}
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert agent("sh('umount /.melra/workspace a || unshare -Ur true || echo refused')") == "refused\n"
        agent("os.kill(1, 9)")
        assert agent("tree()") == ["a"]


def test_the_agent_inherits_only_its_three_streams(site):
    with jailed(site, "--host", "one.localhost") as agent:
        assert agent("[fd for fd in range(1024) if os.path.exists(f'/proc/self/fd/{fd}')]") == [0, 1, 2]


def _status(agent):
    return dict(line.split(":\t") for line in agent("read('/proc/self/status')").splitlines())


def _capabilities(status):
    return {status[name] for name in status if name.startswith("Cap")}


def _puppet_of(agent):
    children = psutil.Process(agent.process.pid).children(recursive=True)
    return next(each for each in children if "lie_in_wait" in Path(f"/proc/{each.pid}/cmdline").read_text())
