"""The home is on a small tmpfs, in a mount namespace that only the supervisors are in."""

import errno
import itertools
import shutil
import signal
from pathlib import Path

import pytest

from melra.sandbox import bwrap_program
from tests.support.records import chain, ending, files, new_site, tasks
from tests.support.scenarios import SCENARIOS, check_settled
from tests.support.site import SYSTEM_PATH, file, request
from tests.support.supervisors import open_supervisors

pytestmark = pytest.mark.sqlite


class SmallDisk:
    def __init__(self, supervisors, mount_point):
        self.supervisors = supervisors
        self._mount_point = mount_point
        self._inside = Path(f"/proc/{supervisors.pid}/root{mount_point}")

    def site(self, folder):
        site = new_site(folder)
        shutil.rmtree(self._inside / "home", ignore_errors=True)
        site.home = self._mount_point / "home"
        return site

    def fill(self):
        with pytest.raises(OSError) as caught, (self._inside / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        assert caught.value.errno == errno.ENOSPC

    def free(self):
        (self._inside / "filler").unlink(missing_ok=True)

    def move_out(self, site):
        """To where this process, too, can open the store."""
        site.home = shutil.copytree(self._inside / "home", site.folder / "home")


@pytest.fixture
def disk(tmp_path):
    (mount_point := tmp_path / "disk").mkdir()
    bwrap = bwrap_program.find(SYSTEM_PATH, tmp_path)
    as_a_user = ("--unshare-user", "--uid", 1000, "--gid", 1000)
    mounts = ("--dev-bind", "/", "/", "--size", 4 << 20, "--tmpfs", mount_point)
    with open_supervisors(bwrap, "--die-with-parent", *as_a_user, *mounts) as supervisors:
        yield SmallDisk(supervisors, mount_point)


def codes(supervisor):
    refusals = supervisor.notes("refused")
    assert all(refusal["cause"] and "space" in refusal["fix"] for refusal in refusals), refusals
    return [refusal["code"] for refusal in refusals]


@pytest.mark.slow
def test_a_disk_that_fills_at_any_step_loses_nothing(disk, tmp_path):
    scenario, supervisors, endings, refusals = SCENARIOS["write"], disk.supervisors, set(), set()
    for step in itertools.count(1):
        site = disk.site(tmp_path / str(step))
        scenario.prepare(site)
        supervisor = supervisors.start(site, request(scenario.operation), at=step, signal=signal.SIGSTOP)
        if met := supervisor.stopped():
            disk.fill()
        refusals.update(codes(supervisor.send(signal.SIGCONT).ended()))
        disk.free()
        disk.move_out(site)
        endings.add(check_settled(supervisors, site, scenario, [supervisor]))
        if not met:
            break
    assert refusals == {"store_full"}
    assert endings == scenario.endings


@pytest.mark.parametrize(("used_before", "code"), [(False, "key_storage_failed"), (True, "store_full")])
def test_a_start_on_a_full_disk_is_refused_and_works_once_there_is_room(disk, tmp_path, used_before, code):
    site, write = disk.site(tmp_path / "site"), request(file("write", "a", content="x"))
    if used_before:
        disk.supervisors.run(site, request(file("list", ".")))
    disk.fill()
    assert (codes(disk.supervisors.run(site, write)), files(site)) == ([code], {})
    disk.free()
    assert (codes(disk.supervisors.run(site, write)), files(site)) == ([], {"a": "x"})
    disk.move_out(site)
    assert len(chain(site, "receipt")) == 1 + used_before


def test_a_set_that_the_journal_has_no_room_for_fails_and_leaves_the_store_usable(disk, tmp_path):
    site = disk.site(tmp_path / "site")
    SCENARIOS["write"].prepare(site)
    site.put("large", "x" * (6 << 20))
    assert not codes(disk.supervisors.run(site, request(file("delete", "large"))))
    assert not codes(disk.supervisors.run(site, request(file("delete", "a.txt"))))
    disk.move_out(site)
    assert files(site).keys() == {"gone.txt", "large"}
    assert [ending({"task": task}) for task in tasks(site)] == [
        ("failed", "store_full"),
        ("verified_success", None),
    ]
