"""No container outlives its supervisor, and none but a dead supervisor's is swept."""

import json
import os
import signal
import subprocess
import uuid
from contextlib import contextmanager, suppress

import psutil
import pytest
import trio

from melra.sandbox.backend import Site
from melra.sandbox.layers import Layers
from tests.support.podman import BASE
from tests.support.sandboxes import ONLY_CONTAINER, SUPERVISOR, eventually, is_running, running_with
from tests.support.site import shell

pytestmark = ONLY_CONTAINER
WITH_SPARES = """
import os, trio
from melra.kernel.layout import lay_out
from melra.kernel.settings import load_settings
from melra.sandbox.pool import open_pool

async def main():
    settings = load_settings(os.environ)
    settings.home.mkdir()
    layout = lay_out(settings)
    async with open_pool(layout.backend, layout.site, layout.patterns) as pool:
        pool.warm_up()
        for sandbox in (*pool._spares, *(each.sandbox for each in pool._standing.values())):
            await sandbox.ready()
        (settings.workspace / "idle").touch()
        await trio.sleep_forever()

trio.run(main)
"""


@contextmanager
def killed_after(site, argv, *operations):
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=site.environment) as it:
        try:
            it.stdin.write(json.dumps(operations).encode())
            it.stdin.close()
            yield psutil.Process(it.pid)
        finally:
            it.kill()


def assert_nothing_is_left(place):
    # An engine that is still starting one names the workspace.
    assert eventually(lambda: not running_with(str(place.workspace)))
    assert eventually(lambda: not place.podman.containers()), place.podman.containers()
    assert os.listdir(place.home / "containers") == []


def started_by(supervisor, word):
    found = []
    for process in supervisor.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * any(word in each for each in process.cmdline())
    return found


@pytest.mark.parametrize("moment", ["keeper_started", "engine_started", "container_made", "idle"])
def test_a_supervisor_killed_while_its_containers_start_or_wait_leaves_none(site, moment):
    assert eventually(lambda: not site.podman.containers())
    with killed_after(site, [SUPERVISOR[0], "-c", WITH_SPARES]) as supervisor:
        reached = {
            "keeper_started": lambda: started_by(supervisor, "melra_executors.keeping"),
            "engine_started": lambda: started_by(supervisor, "--entrypoint"),
            "container_made": site.podman.containers,
            "idle": lambda: (site.workspace / "idle").exists() and len(site.podman.containers()) == 4,
        }
        assert eventually(reached[moment])
    assert_nothing_is_left(site)


@pytest.mark.parametrize("signalled", [None, signal.SIGSTOP, signal.SIGKILL], ids=["alone", "stop", "kill"])
def test_a_supervisor_killed_in_a_command_leaves_none_even_if_its_keepers_cannot_help(site, signalled):
    seconds = f"600.{uuid.uuid4().int}"

    def sleepers():
        return [each for each in running_with(seconds) if each.info["cmdline"][0] == "sleep"]

    with killed_after(site, SUPERVISOR, shell(f"setsid sleep {seconds} & sleep {seconds}")) as supervisor:
        assert eventually(lambda: len(sleepers()) == 2)
        inside, keepers = sleepers(), started_by(supervisor, "melra_executors.keeping")
        engines = started_by(supervisor, "--entrypoint")
        assert keepers and engines
        supervisor.suspend()
        # A stopped executor never sees its pipe close.
        executor = next(each for each in inside[0].parents() if "m.main()" in each.cmdline()[-1])
        executor.suspend()
        for process in {None: [], signal.SIGSTOP: keepers, signal.SIGKILL: engines + keepers}[signalled]:
            process.send_signal(signalled)
    assert eventually(lambda: not any(map(is_running, [*inside, executor])))
    assert_nothing_is_left(site)


async def test_containers_that_are_ended_while_starting_leave_nothing(rig):
    async with rig.pool() as pool:
        for seconds in (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6):
            with trio.move_on_after(seconds):
                await rig.run_in(pool, ["sleep", "600"])
    assert_nothing_is_left(rig)


async def test_a_new_supervisor_removes_what_a_dead_one_left_and_no_other_container(rig):
    assert eventually(lambda: not rig.podman.containers())
    living, label = Layers(rig.home), rig.backend(Site(rig.workspace, rig.home))._label
    dead, alive, foreign, unlabelled = (
        f"melra-{owner}-{uuid.uuid4().hex[:12]}"
        for owner in ("0" * 32, living.folder.name, "1" * 32, "2" * 32)
    )
    kept = {alive: label, foreign: "melra.home=another", unlabelled: "a=b", "users-own": label}
    try:
        for name, its_label in kept.items():
            rig.podman("create", f"--name={name}", f"--label={its_label}", "--network=none", BASE, "true")
        detached = "--detach", "--stop-timeout=0", "--network=none"
        rig.podman("run", *detached, f"--name={dead}", f"--label={label}", BASE, "sleep", "600")
        for name in (dead, alive):
            (rig.home / "containers" / name).mkdir(parents=True)
        async with rig.pool():
            pass
        assert set(rig.podman.containers()) == set(kept)
        assert os.listdir(rig.home / "containers") == [alive]
    finally:
        living.close()
        rig.podman("rm", "--force", "--ignore", dead, *kept)
