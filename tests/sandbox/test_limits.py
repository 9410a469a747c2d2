"""Limits on time, output, memory, processes and file size."""

import re
import resource
import signal
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melra_executors.capture import Capture
from tests.support.sandboxes import running_with
from tests.support.site import command, python, shell

MIB = 1 << 20
LIMITS = {"memoryBytes": 64 * MIB, "processes": 16, "fileBytes": MIB}
# Each hog holds on for as long as it is told: under a limit, until it is killed.
HOGS = {
    "shared_mapping": """
        block = mmap.mmap(-1, 96 << 20)
        block[::4096] = b"x" * (96 << 8)
        time.sleep(float(sys.argv[1]))
    """,
    "many_processes": """
        os.fork(), os.fork()
        block = b"x" * (24 << 20)
        time.sleep(float(sys.argv[1]))
    """,
    "memfds": """
        for _ in range(96):
            os.write(os.memfd_create("hog"), b"x" * (1 << 20))
        time.sleep(float(sys.argv[1]))
    """,
    "detached_segments": """
        libc = ctypes.CDLL(None)
        libc.shmat.restype = ctypes.c_void_p
        for _ in range(12):
            address = ctypes.c_void_p(libc.shmat(libc.shmget(0, 8 << 20, 0o600), None, 0))
            ctypes.memset(address, 1, 8 << 20)
            libc.shmdt(address)
        time.sleep(float(sys.argv[1]))
    """,
    "private_folders": """
        for number, folder in enumerate(["/tmp", "/var/tmp", "/dev/shm", "/run/home"] * 24):
            with open(f"{folder}/{number}", "wb") as file:
                file.write(b"x" * (1 << 20))
        time.sleep(float(sys.argv[1]))
    """,
    "first_thread_gone": """
        def hog():
            while "zombie" not in read("/proc/self/status"):
                time.sleep(0.001)
            block = mmap.mmap(-1, 96 << 20)
            block[::4096] = b"x" * (96 << 8)
            time.sleep(float(sys.argv[1]))
            os._exit(0)
        threading.Thread(target=hog).start()
        ctypes.CDLL(None).pthread_exit(None)
    """,
}


async def test_one_process_cannot_allocate_past_the_memory_limit(rig):
    assert "MemoryError" in (await rig.python("bytearray(96 << 20)", limits=LIMITS)).stderr
    assert (await rig.python("bytearray(96 << 20)")).status == 0


@pytest.mark.parametrize("hog", HOGS)
async def test_memory_that_the_kernels_limit_misses_ends_the_command(rig, hog):
    code = "\n        import ctypes, mmap, threading, time" + HOGS[hog]
    assert (await rig.python(code, 10, limits=LIMITS)).ended_by == "memoryBytes"
    assert (await rig.python(code, 0.15)).status == 0


async def test_memory_shared_by_forks_counts_once(rig):
    code = "import time; block = b'x' * (24 << 20); os.fork(), os.fork(); time.sleep(0.2)"
    assert (await rig.python(code, limits=LIMITS)).status == 0


async def test_memory_that_is_both_held_and_mapped_counts_once(rig):
    code = """
        import ctypes, mmap, time
        libc, size = ctypes.CDLL(None), 16 << 20
        libc.shmat.restype = ctypes.c_void_p
        ctypes.memset(libc.shmat(libc.shmget(0, size, 0o600), None, 0), 1, size)
        blocks = []
        for fd in (os.memfd_create("block"), os.open("/dev/shm/block", os.O_RDWR | os.O_CREAT)):
            os.ftruncate(fd, size)
            blocks.append(mmap.mmap(fd, size))
            blocks[-1][::4096] = b"x" * (size >> 12)
        os.fork()
        time.sleep(0.3)
    """
    ran = await rig.python(code, limits=LIMITS | {"fileBytes": 16 * MIB})
    assert (ran.status, ran.ended_by) == (0, None)


async def test_held_memory_counts_once_while_it_is_mapped_and_unmapped(rig):
    code = """
        import mmap, time
        os.ftruncate(fd := os.memfd_create("block"), size := 36 << 20)
        end = time.monotonic() + 2
        while time.monotonic() < end:
            mmap.mmap(fd, size, mmap.MAP_SHARED | mmap.MAP_POPULATE).close()
    """
    ran = await rig.python(code, limits=LIMITS | {"fileBytes": 36 * MIB})
    assert (ran.status, ran.ended_by) == (0, None)


async def test_private_folders_are_capped(rig):
    fill = "for each in /tmp /var/tmp /dev/shm /run/home; do head -c 2M /dev/zero >$each/f; echo $?; done"
    assert (await rig.run("sh", "-c", fill)).stdout.split() == ["0"] * 4
    rig.private_bytes = MIB
    assert (await rig.run("sh", "-c", fill)).stdout.split() == ["1"] * 4


async def test_a_command_cannot_keep_more_processes_than_its_limit(rig):
    spawn = "for each in $(seq 40); do sleep $0 & done; wait"
    ran = await rig.run("sh", "-c", spawn, 10, limits=LIMITS)
    # The kernel refuses an ordinary user the fork. Root is exempt, so the executor steps in.
    assert ran.ended_by == "processes" or "fork" in ran.stderr
    assert (await rig.run("sh", "-c", spawn, 0.15)).status == 0


async def test_a_file_cannot_grow_past_its_limit(rig):
    grow = ["dd", "if=/dev/zero", "of=big", "bs=1M", "count=2"]
    assert (await rig.run(*grow, limits=LIMITS, view="direct")).status == -signal.SIGXFSZ
    assert (rig.workspace / "big").stat().st_size == MIB
    assert (await rig.run(*grow)).status == 0


async def test_a_command_cannot_raise_its_limits(rig):
    which = [resource.RLIMIT_DATA, resource.RLIMIT_NPROC, resource.RLIMIT_FSIZE, resource.RLIMIT_CORE]
    hard = f"[resource.getrlimit(each)[1] for each in {which}]"
    assert await rig.probe(hard, first="import resource", limits=LIMITS) == [*LIMITS.values(), 0]


async def test_passing_a_limit_names_it_and_discards_the_writes(site):
    site.set_policy(allowedCommands=["dd"], sandbox={"limits": {"fileBytes": MIB}})
    async with site.kernel() as agent:
        done = await agent.do(command("dd", "if=/dev/zero", "of=big", "bs=1M", "count=2"))
    assert done["task"]["error"] == "terminal_limit_exceeded:fileBytes"
    assert "sandbox.limits.fileBytes" in done["task"]["advice"]["fix"]
    assert list(site.workspace.iterdir()) == []


@pytest.mark.parametrize("unsafe_local", [False, True])
async def test_a_timeout_leaves_no_survivor_even_in_another_session(site, unsafe_local):
    seconds = f"60.{uuid.uuid4().int}"
    script = f"setsid sleep {seconds} & echo started; sleep {seconds}"
    async with site.kernel(unsafe_local=unsafe_local) as agent:
        done = await agent.do(shell(script, timeoutMs=1000))
        assert running_with(seconds) == []
    assert done["task"]["error"].endswith("terminal_timed_out")
    assert (done["output"]["timedOut"], done["output"]["stdout"]) == (True, "started\n")


async def test_a_daemon_that_holds_the_output_open_ends_with_its_command(rig):
    seconds = f"600.{uuid.uuid4().int}"
    ran = await rig.run("sh", "-c", f"setsid sleep {seconds} & echo done")
    assert (ran.status, ran.ended_by, ran.stdout, running_with(seconds)) == (0, None, "done\n", [])


async def test_an_output_flood_gives_head_tail_and_count_in_bounded_memory(site):
    flood = (
        "import os\n"
        "os.write(1, b'HEAD')\n"
        "for _ in range(600): os.write(1, b'x' * 1_000_000)\n"
        "os.write(1, b'TAIL')\n"
        "os.write(2, open('/proc/1/status', 'rb').read())"
    )
    async with site.kernel() as agent:
        output = (await agent.ok(python(flood, timeoutMs=100_000)))["output"]
    head, dropped, tail = re.fullmatch(r"(HEADx+)\n\D+(\d+)\D+\n(x+TAIL)", output["stdout"]).groups()
    assert len(output["stdout"]) <= 100_000
    assert len(head) + int(dropped) + len(tail) == 600_000_008
    assert (output["truncated"], output["droppedBytes"]) == (True, {"stdout": int(dropped), "stderr": 0})
    executor_peak_kib = int(re.search(r"VmHWM:\s+(\d+)", output["stderr"])[1])
    assert executor_peak_kib < 64 * 1024


@given(
    st.lists(st.tuples(st.sampled_from([b"a", "é".encode(), "😀".encode(), b"\xff"]), st.integers(0, 3000)))
)
def test_a_capture_accounts_for_every_byte_within_its_size(runs):
    capture, whole = Capture(1000), b"".join(unit * count for unit, count in runs)
    for unit, count in runs:
        capture.add(unit * count)
    kept, dropped = capture.text()
    head, _, tail = kept.partition(b"\n[... %d bytes dropped ...]\n" % dropped)
    assert len(kept.decode(errors="replace")) <= 1000
    assert whole.startswith(head) and whole.endswith(tail)
    assert len(head) + dropped + len(tail) == len(whole)
