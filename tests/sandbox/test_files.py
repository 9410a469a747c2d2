"""What a command can see and change of the host's files."""

import os

import pytest

from melra.contract.errors import MelraError
from tests.support.sandboxes import VIEWS, WITHOUT_LANDLOCK

READ = "attempt(read, sys.argv[1])"
WRITE = "attempt(write, sys.argv[1])"


def secret_in(folder):
    (folder / "secret").write_text("kept")
    return folder / "secret"


@pytest.mark.parametrize("view", VIEWS)
async def test_a_file_outside_the_workspace_cannot_be_read_by_any_spelling(rig, view):
    secret = secret_in(rig.outside)
    (rig.workspace / "link").symlink_to(secret)
    spellings = [secret, "../outside/secret", "link", f"/proc/self/root{secret}"]
    reads = "[attempt(read, path) for path in sys.argv[1:]]"
    assert await rig.probe(reads, *spellings, view=view) == ["ENOENT"] * 4
    assert await rig.probe(reads, *spellings, confined=False) == ["ok"] * 4


@pytest.mark.parametrize("view", VIEWS)
async def test_nothing_outside_the_workspace_is_written(rig, view):
    secret, sibling = secret_in(rig.outside), rig.folder / "sibling"
    writes = "[attempt(write, path) for path in sys.argv[1:]]"
    await rig.probe(writes, secret, sibling, view=view)
    assert (secret.read_text(), sibling.exists()) == ("kept", False)
    await rig.probe(writes, secret, sibling, confined=False)
    assert (secret.read_text(), sibling.exists()) == ("changed", True)


@pytest.mark.parametrize(
    ("view", "outcome", "left"),
    [("overlay", "ok", "kept"), ("readonly", "EROFS", "kept"), ("direct", "ok", "changed")],
)
async def test_only_the_direct_view_changes_the_real_workspace(rig, view, outcome, left):
    secret = secret_in(rig.workspace)
    assert await rig.probe(WRITE, secret, view=view, edit=WITHOUT_LANDLOCK) == outcome
    assert secret.read_text() == left


@pytest.mark.parametrize("view", VIEWS)
async def test_the_real_workspace_and_the_layer_cannot_be_reached_backstage(rig, view):
    uncover = "import ctypes; ctypes.CDLL(None).umount2(b'/.melra', 2)"
    assert await rig.probe("os.listdir('/.melra')", first=uncover, view=view, edit=WITHOUT_LANDLOCK) == []


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("place", ["apart", "work/deep", "outside/deep"])
async def test_the_home_is_invisible_wherever_it_lies(rig, place, view):
    rig.read_only = [rig.outside]
    rig.move_home(rig.folder / place / "home")
    secret = secret_in(rig.home)
    both = f"[{READ}, {WRITE}]"
    assert "ok" not in await rig.probe(both, secret, view=view)
    assert await rig.probe(both, secret, confined=False) == ["ok", "ok"]


@pytest.mark.parametrize("view", ["overlay", "direct"])
async def test_moving_the_folders_above_the_home_does_not_uncover_it(rig, view):
    rig.move_home(rig.workspace / "deep/home")
    secret = secret_in(rig.home)
    ran = await rig.run("sh", "-c", "mv deep/home aside; mv deep moved; grep -r kept .", view=view)
    assert (ran.status, ran.stdout, secret.read_text()) == (1, "", "kept")


async def test_the_home_is_invisible_when_a_read_only_path_holds_the_whole_workspace(rig):
    rig.move_home(rig.workspace / "home")
    secret_in(rig.home)
    secret_in(rig.outside)
    (rig.outside / "all").symlink_to(rig.folder)
    rig.read_only = [rig.outside / "all", rig.home]
    ran = await rig.run("grep", "-rl", "kept", rig.folder)
    assert ran.stdout.split() == [str(rig.outside / "secret")]


async def test_a_read_only_path_can_be_read_and_not_written(rig):
    rig.read_only = [rig.outside]
    assert await rig.probe(f"[{READ}, {WRITE}]", secret_in(rig.outside)) == ["ok", "EROFS"]


async def test_a_linked_read_only_path_works_by_both_spellings(rig):
    secret, link = secret_in(rig.outside), rig.folder / "link"
    link.symlink_to(rig.outside)
    rig.read_only = [link]
    assert (await rig.run("cat", secret, link / "secret")).stdout == "keptkept"


async def test_read_only_paths_may_overlap_dangle_and_link_out_of_each_other(rig):
    tools = rig.folder / "tools"
    tools.mkdir()
    secret_in(rig.outside)
    (tools / "current").symlink_to(rig.outside)
    (tools / "dangling").symlink_to(rig.folder / "gone")
    rig.read_only = [tools, tools / "current", tools / "current/secret", tools / "dangling", tools]
    assert (await rig.run("cat", tools / "current/secret")).stdout == "kept"


async def test_the_operator_can_show_all_of_etc(rig):
    names = "sorted(os.listdir('/etc'))"
    assert await rig.probe(names) != sorted(os.listdir("/etc"))
    rig.read_only = [rig.folder / "/etc", rig.folder / "/etc/hosts"]
    assert await rig.probe(names) == sorted(os.listdir("/etc"))


async def test_a_link_in_the_workspace_cannot_redirect_a_read_only_path(rig):
    secret_in(rig.outside)
    (rig.folder / "tools").symlink_to(rig.workspace / "tools")
    (rig.workspace / "tools").symlink_to(rig.outside)
    rig.read_only = [rig.folder / "tools"]
    with pytest.raises(MelraError, match="read_only_path_not_allowed"):
        await rig.run("cat", rig.folder / "tools/secret")


@pytest.mark.parametrize("path", ["/", "/proc", "/proc/sys", "/dev", "/run", "/tmp"])
async def test_a_read_only_path_cannot_replace_what_the_sandbox_keeps_private(rig, path):
    rig.read_only = [rig.folder / path]
    with pytest.raises(MelraError, match="read_only_path_not_allowed"):
        await rig.run("true")


async def test_each_command_has_empty_temporary_folders_and_home_of_its_own(rig):
    folders = "/tmp /var/tmp /dev/shm /run/home"
    name = f"mark-{os.getpid()}"
    script = f"for each in {folders}; do test ! -e $each/{name} && touch $each/{name} || exit 1; done"
    async with rig.pool() as pool:
        twice = await rig.run_in(pool, ["sh", "-c", f"{script}; {script}"])
        afterwards = await rig.run_in(pool, ["sh", "-c", script])
    assert (twice.status, afterwards.status) == (1, 0)
    assert not any(os.path.exists(f"{each}/{name}") for each in folders.split())


async def test_only_the_workspace_and_private_folders_are_mounted_writable(rig):
    writable = """sorted(
        fields[4] for fields in map(str.split, open('/proc/self/mountinfo'))
        if os.path.exists(fields[4]) and not os.statvfs(fields[4]).f_flag & os.ST_RDONLY
    )"""
    expected = {"/dev/pts", "/dev/shm", "/run/home", "/tmp", "/var/tmp", str(rig.workspace)}
    assert set(await rig.probe(writable)) == expected
    assert set(await rig.probe(writable, sealed=[])) >= {*expected, "/proc", "/dev", "/dev/null"}


async def test_kernel_settings_cannot_be_opened_for_writing(rig):
    opened = "attempt(os.open, '/proc/sys/kernel/core_pattern', os.O_WRONLY)"
    assert await rig.probe(opened, edit=WITHOUT_LANDLOCK) in ("EROFS", "EACCES")
    flag = "bool(os.statvfs('/proc/sys/kernel').f_flag & os.ST_RDONLY)"
    assert await rig.probe(flag) is True


async def test_the_only_devices_are_harmless_ones_and_they_work(rig):
    ran = await rig.run(
        "sh", "-ec", "echo >/dev/null; head -c1 /dev/urandom >/dev/zero; find /dev -xtype b,c ! -type l"
    )
    names = {"null", "zero", "full", "random", "urandom", "tty", "pts/ptmx"}
    assert (ran.status, set(ran.stdout.split())) == (0, {f"/dev/{name}" for name in names})


async def test_ordinary_uses_of_terminals_streams_and_shared_memory_work(rig):
    uses = """[
        attempt(os.openpty), attempt(write, '/dev/stderr'), attempt(multiprocessing.Lock),
        attempt(write, f'/proc/self/fd/{os.memfd_create("m")}'),
    ]"""
    assert await rig.probe(uses, first="import multiprocessing", view="readonly") == ["ok"] * 4
