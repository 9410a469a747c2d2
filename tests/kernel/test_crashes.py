"""Kill a real supervisor at its first step, then its second, and so on until a run meets no kill."""

import itertools
import signal

import pytest

from tests.support.records import APPEND, chain, files, new_site, sql, tasks
from tests.support.scenarios import SCENARIOS, check_settled
from tests.support.site import file, python, request
from tests.support.supervisors import wait_until

pytestmark = pytest.mark.slow


def killed_at_each_step(supervisors, folder, prepare, operation, **options):
    for step in itertools.count(1):
        site = new_site(folder / str(step))
        earlier = prepare(site)
        killed = supervisors.run(site, operation and request(operation), at=step, **options)
        assert not killed.notes("refused")
        wait_until(lambda: not supervisors.living())
        yield site, [*earlier, killed]
        if not killed.signalled_at:
            return


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_kill_at_any_step_leaves_a_true_record_and_no_second_run(supervisors, tmp_path, name):
    scenario, endings = SCENARIOS[name], set()
    runs = killed_at_each_step(
        supervisors, tmp_path, scenario.prepare, scenario.operation, executes=scenario.executes
    )
    for site, earlier in runs:
        endings.add(check_settled(supervisors, site, scenario, earlier))
    assert endings == scenario.endings


def test_a_kill_at_any_step_of_recovery_is_recovered_from(supervisors, tmp_path):
    scenario = SCENARIOS["command"]

    def crash(site):
        scenario.prepare(site)
        killed = supervisors.run(site, request(scenario.operation), at="committed running applying")
        assert killed.signalled_at
        return [killed]

    steps = []
    for site, earlier in killed_at_each_step(supervisors, tmp_path, crash, None, from_start=True):
        assert check_settled(supervisors, site, scenario, earlier) == "verified_success"
        steps.append(earlier[-1].signalled_at)
    assert "sent apply" in steps


def test_a_kill_at_any_step_of_a_first_start_leaves_a_home_that_works(supervisors, tmp_path):
    for site, _ in killed_at_each_step(supervisors, tmp_path, lambda _: [], None, from_start=True):
        [task] = supervisors.run(site, request(file("list", "."))).notes("executed")
        assert task["status"] == "verified_success"
        assert len(chain(site, "policy")) == 1
    assert site.folder.name != "1"


def test_direct_writes_are_parked_and_never_run_again(supervisors, tmp_path):
    endings = set()
    runs = killed_at_each_step(supervisors, tmp_path, lambda _: [], python(APPEND), unsafe_local=True)
    for site, [killed] in runs:
        supervisors.run(site, unsafe_local=True)
        for task in tasks(site):
            endings.add(task["status"])
            again = supervisors.run(site, task=task, unsafe_local=True)
            assert (killed.notes("sent") + again.notes("sent")).count("run") <= 1
            [task] = tasks(site)
            if task["status"] == "recovery_required":
                assert files(site) in ({}, {"runs": ""}, {"runs": "x"})
            else:
                assert (task["status"], files(site)) == ("verified_success", {"runs": "x"})
        assert not sql(site, "SELECT * FROM leases")
    assert endings == {"planned", "recovery_required", "verified_success"}


@pytest.mark.parametrize("unsafe_local", [False, True])
def test_a_running_command_dies_with_its_supervisor(supervisors, site, unsafe_local):
    operation = python("import subprocess; subprocess.run(['sleep', '600'], start_new_session=True)")
    supervisor = supervisors.start(site, request(operation), unsafe_local=unsafe_local)
    wait_until(lambda: any(process.name() == "sleep" for process in supervisors.living()))
    supervisor.send(signal.SIGKILL).ended()
    wait_until(lambda: not supervisors.living())
