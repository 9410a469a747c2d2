"""Nothing of a sandbox outlives its use, or its supervisor. See also test_container_lifetime.py."""

import json
import os
import resource
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import trio
import trio.testing

from melra.contract.errors import MelraError
from melra.sandbox.backend import Site
from melra.sandbox.layers import Layers
from melra.sandbox.profiles import load_profile
from tests.support.sandboxes import ONLY_BUBBLEWRAP, SUPERVISOR, eventually, is_running, running_with
from tests.support.site import command, file, shell


def held():
    me = psutil.Process()
    return {child.pid for child in me.children(recursive=True)}, me.num_fds()


def survivors(rig):
    """Any bubblewrap of this rig, orphans included. They are ended, so that a failure leaves none."""
    eventually(lambda: not running_with(str(rig.workspace)))
    found = running_with(str(rig.workspace))
    for process in found:
        process.kill()
    return found


async def test_the_pool_leaves_no_process_descriptor_or_layer_however_its_commands_end(rig):
    before = held()
    deep = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')\nos.chmod('..', 0)"
    async with rig.pool() as pool:
        pool.warm_up()
        assert await pool.has_overlay()
        for argv in (["true"], ["sh", "-c", "sleep 600 & kill -9 $$"], ["python3", "-c", deep], ["absent"]):
            with suppress(MelraError):
                await rig.run_in(pool, argv)
        with trio.move_on_after(0.1):
            await rig.run_in(pool, ["sleep", "600"])
        for kind in ("reader", "writer"):
            with await pool.one_shot(kind):
                assert held() != before
    assert held() == before
    assert os.listdir(rig.home / "run") == []


@ONLY_BUBBLEWRAP
async def test_a_serving_pool_does_not_grow(rig):
    # The fixtures of other tests may still have processes.
    others = set(held()[0])

    async def settled():
        # Two templates with two forks each, and two spare sandboxes.
        while len(set(held()[0]) - others) != 12 or len(list(rig.home.glob("run/*/*"))) != 2:  # noqa: ASYNC110
            await trio.sleep(0.01)
        return held()[1]

    async def work():
        await rig.run_in(pool, ["touch", "a"])
        for kind in ("reader", "writer"):
            with await pool.one_shot(kind) as executor:
                await executor.channel.send({"type": "stat", "path": "a"})
                await executor.channel.receive("result")

    with trio.fail_after(60):
        async with rig.pool() as pool:
            pool.warm_up()
            await work()
            descriptors = await settled()
            async with trio.open_nursery() as nursery:
                for _ in range(8):
                    nursery.start_soon(work)
            assert await settled() == descriptors


@ONLY_BUBBLEWRAP
async def test_sandboxes_that_are_ended_while_starting_leave_nothing(rig):
    for step in range(40):
        async with rig.pool() as pool:
            with trio.move_on_after(step / 10_000):
                await pool.has_overlay()
    assert survivors(rig) == []


async def test_running_out_of_descriptors_at_any_step_is_explained_and_leaks_none(rig):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    await rig.run("true")
    before, codes = held(), []
    async with rig.pool() as pool:
        await trio.testing.wait_all_tasks_blocked(0.05)
        for limit in range(before[1], soft):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            try:
                await pool.has_overlay()
                break
            except MelraError as error:
                codes.append(error.code)
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert set(codes) == {"sandbox_start_failed"}
    assert held() == before


async def test_a_new_supervisor_sweeps_dead_layers_and_spares_living_ones(rig):
    living = Layers(rig.home)
    kept = living.new()
    litter = rig.home / "run/dead/0/upper/shut"
    litter.mkdir(parents=True)
    (litter / "link").symlink_to(rig.outside)
    (rig.outside / "a").touch()
    litter.chmod(0)
    async with rig.pool():
        pass
    assert list(rig.home.glob("run/*/*")) == [kept]
    assert (rig.outside / "a").exists()
    living.close()


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
@ONLY_BUBBLEWRAP
def test_killing_the_supervisor_kills_every_executor(site, stopped):
    seconds = f"600.{uuid.uuid4().int}"
    work = [
        file("write", "a", content=""),
        command("pwd"),
        shell(f"setsid sleep {seconds} & sleep {seconds}"),
    ]
    with subprocess.Popen(
        SUPERVISOR, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=site.environment
    ) as supervisor:
        try:
            supervisor.stdin.write(json.dumps(work).encode())
            supervisor.stdin.close()
            assert eventually(
                lambda: [each.info["cmdline"][0] for each in running_with(seconds)].count("sleep") == 2
            )
            family = psutil.Process(supervisor.pid).children(recursive=True)
            # A stopped executor never sees its pipe close, so only the kernel can end it.
            for process in family if stopped else ():
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
        finally:
            supervisor.kill()
    eventually(lambda: not any(map(is_running, family)))
    left = list(filter(is_running, family))
    for process in left:
        process.kill()
    assert len(family) >= 8
    assert left == []


DIES_WHILE_STARTING = """
import os
from pathlib import Path
from melra.sandbox.backend import Site
from melra.sandbox.bubblewrap import Bubblewrap
from melra.sandbox.layers import Layers
from melra.sandbox.process import Sandbox

site = Site(Path(os.environ["WORKSPACE"]), Path(os.environ["STATE"]))
backend, layers = Bubblewrap(site, os.environ["PATH"]), Layers(site.home)
for _ in range(10):
    if os.fork() == 0:
        Sandbox(backend, "reader", layers.folder, {"protected": []})
        os._exit(0)
    os.wait()
"""


@ONLY_BUBBLEWRAP
def test_what_a_supervisor_leaves_by_dying_just_after_a_spawn_ends_by_itself_or_is_swept(rig):
    environment = {"WORKSPACE": rig.workspace, "STATE": rig.home, "PATH": os.environ["PATH"]}
    subprocess.run([sys.executable, "-c", DIES_WHILE_STARTING], env=environment, check=True)
    sweep = rig.backend(Site(rig.workspace, rig.home)).sweep
    eventually(lambda: sweep() or not running_with(str(rig.workspace)))
    assert survivors(rig) == []


@contextmanager
def held_before_its_go_ahead(rig):
    """A bubblewrap and its child. It reports the child just before it lets it go on, here to a full pipe."""
    unread, full = os.pipe2(os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(full, bytes(4096))
    os.set_blocking(full, True)
    backend = rig.backend(Site(rig.workspace, rig.home))
    launch = backend.launch("writer", load_profile("writer"), rig.home)
    launch.argv[launch.argv.index("--info-fd") + 1] = str(full)
    with subprocess.Popen(launch.argv, pass_fds=[*launch.fds, full], start_new_session=True) as outer:
        [child] = eventually(psutil.Process(outer.pid).children)
        try:
            yield outer, child
        finally:
            outer.kill()
            with suppress(psutil.NoSuchProcess):
                child.kill()
            for fd in (unread, full, launch.info_fd, *launch.fds):
                os.close(fd)


@ONLY_BUBBLEWRAP
async def test_the_next_supervisor_ends_a_bubblewrap_left_waiting_and_no_other(rig):
    with held_before_its_go_ahead(rig) as (outer, stranded), held_before_its_go_ahead(rig) as (_, starting):
        outer.kill()
        outer.wait()
        rig.backend(Site(rig.workspace, rig.outside)).sweep()
        assert stranded.status() != psutil.STATUS_ZOMBIE and not is_doomed(stranded)
        async with rig.pool():
            assert await trio.to_thread.run_sync(eventually, lambda: not is_running(stranded))
        assert is_running(starting) and not is_doomed(starting)


def is_doomed(process):
    pending = Path(f"/proc/{process.pid}/status").read_text().partition("ShdPnd:")[2].split()[0]
    return bool(int(pending, 16) & 1 << signal.SIGKILL - 1)
