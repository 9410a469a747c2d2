"""The forked executors for files: how far each is narrowed, and links swapped in under them."""

import os
import threading
import uuid
from contextlib import suppress

import pytest

from melra.contract.errors import MelraError
from melra.store.store import open_store
from melra.workspace.landing import land
from melra.workspace.receiving import receive_set
from melra_executors import linux
from tests.support.sandboxes import ONLY_BUBBLEWRAP, PRELUDE, before_main

RENAME_EXCHANGE = 2
STAGING = {"maxJournalBytes": 1 << 20, "protected": None}
READ = {"type": "read", "path": "mine/a", "maxBytes": 100}
WRITE = {"type": "write", "path": "mine/a", **STAGING}
OBSERVE = {"type": "observe", "changes": [], "probes": [{"path": "mine/a", "hash": True, "text": None}]}
# Plays an executor that is subverted by what it reads, just after it has narrowed itself.
SUBVERTED = """
from melra_executors.job import Job
confine = Job.confine

def subverted(job, **footprint):
    if job.request["narrowed"]:
        confine(job, **footprint)
    os.fchdir(job.tree.root)
    job.answer({"seen": eval(job.request["expression"])})
    os._exit(0)

Job.confine = subverted
"""


@pytest.fixture(autouse=True)
def files(rig):
    for folder in (rig.workspace / "mine", rig.workspace / "other", rig.outside):
        folder.mkdir(exist_ok=True)
        (folder / "a").write_text("kept")


async def subvert(rig, kind, request, expression, *, narrowed=True, **how):
    async with rig.pool(edit=before_main(PRELUDE + SUBVERTED), **how) as pool:
        with await pool.one_shot(kind) as executor:
            await executor.channel.send({**request, "expression": expression, "narrowed": narrowed})
            return (await executor.channel.receive("result"))[1]["seen"]


@pytest.mark.parametrize("narrowed", [True, False])
async def test_the_verifier_cannot_change_anything(rig, narrowed):
    changes = """[
        attempt(write, 'mine/a'), attempt(os.chmod, 'mine/a', 0o600), attempt(os.utime, 'mine/a'),
        attempt(os.mkdir, 'mine/new'), attempt(os.unlink, 'mine/a'),
    ]"""
    assert await subvert(rig, "reader", OBSERVE, changes, narrowed=narrowed) == ["EROFS"] * 5
    assert await subvert(rig, "writer", WRITE, changes, narrowed=narrowed) == ["ok"] * 5


@pytest.mark.parametrize("job", [READ, OBSERVE], ids=["read", "observe"])
async def test_a_reader_is_narrowed_to_the_folder_of_its_path(rig, job):
    reads = "[attempt(read, 'mine/a'), attempt(read, 'other/a'), attempt(os.listdir, '/.melra/layers')]"
    assert await subvert(rig, "reader", job, reads) == ["ok", "EACCES", "EACCES"]
    assert await subvert(rig, "reader", job, reads, narrowed=False) == ["ok"] * 3


async def test_a_writer_is_narrowed_to_the_folder_of_its_path(rig):
    uses = (
        "[attempt(write, 'mine/a'), attempt(read, 'other/a'), attempt(write, 'other/a'), attempt(write, 'b')]"
    )
    assert await subvert(rig, "writer", WRITE, uses) == ["ok", "EACCES", "EACCES", "EACCES"]
    assert await subvert(rig, "writer", WRITE, uses, narrowed=False) == ["ok"] * 4


@pytest.mark.parametrize(("kind", "job"), [("reader", READ), ("writer", WRITE)], ids=["reader", "writer"])
async def test_even_unnarrowed_a_file_executor_sees_neither_the_host_nor_the_home(rig, kind, job):
    rig.move_home(rig.workspace / "home")
    (rig.home / "key").write_text("secret")
    reads = f"[attempt(read, 'home/key'), attempt(read, {str(rig.outside / 'a')!r})]"
    assert await subvert(rig, kind, job, reads, narrowed=False) == ["ENOENT"] * 2
    assert await subvert(rig, kind, job, reads, narrowed=False, confined=False) == ["ok"] * 2


async def write(pool, store, between=lambda: None):
    with await pool.one_shot("writer") as executor:
        await executor.channel.send(WRITE, uuid.uuid4().hex.encode())
        staged = await receive_set(
            executor.channel, store, str(uuid.uuid4()), writable=["mine/a"], reserved=[]
        )
        between()
        await land(pool, staged, executor.channel)


class Swap:
    """Exchanges `mine`, or the file in it, with a link to its like in another folder."""

    def __init__(self, rig, name, target):
        self.victim = rig.folder / target
        self._paths = str(rig.workspace / name), str(rig.workspace / "spare")
        # Relative, so that it leads to the same place from inside a sandbox.
        like = self.victim / os.path.relpath(name, "mine")
        os.symlink(os.path.relpath(like, os.path.dirname(self._paths[0])), self._paths[1])

    def __call__(self):
        linux.rename(0, self._paths[0], 0, self._paths[1], RENAME_EXCHANGE)

    def victim_state(self):
        return [(each.name, each.stat().st_ctime_ns) for each in (self.victim, *self.victim.iterdir())]


EACH_SWAP = pytest.mark.parametrize("name", ["mine", "mine/a"])
# With no sandbox the outside is there to be hit, so refusing links has to hold alone.
EACH_TARGET = pytest.mark.parametrize(
    ("target", "confined"), [("outside", True), ("work/other", True), ("outside", False)]
)


@EACH_SWAP
@EACH_TARGET
@ONLY_BUBBLEWRAP
async def test_a_link_swapped_in_between_staging_and_applying_is_not_followed(rig, name, target, confined):
    swap = Swap(rig, name, target)
    before = swap.victim_state()
    async with open_store(rig.home, {}, create=True) as store, rig.pool(confined=confined) as pool:
        with pytest.raises(MelraError, match=r"change_set_conflict|path_changed"):
            await write(pool, store, swap)
    assert swap.victim_state() == before
    (rig.workspace / "mine/a").write_text("an ordinary write follows it")
    assert (swap.victim / "a").read_text() == "an ordinary write follows it"


@EACH_SWAP
@EACH_TARGET
@ONLY_BUBBLEWRAP
async def test_links_swapped_all_through_many_writes_never_change_their_target(rig, name, target, confined):
    swap, stop = Swap(rig, name, target), threading.Event()
    before = swap.victim_state()

    def keep_swapping():
        while not stop.wait(0.0003):
            swap()

    racer = threading.Thread(target=keep_swapping)
    async with open_store(rig.home, {}, create=True) as store, rig.pool(confined=confined) as pool:
        await write(pool, store)
        racer.start()
        try:
            for _ in range(60):
                with suppress(MelraError):
                    await write(pool, store)
            assert racer.is_alive()
        finally:
            stop.set()
            racer.join()
    assert swap.victim_state() == before
