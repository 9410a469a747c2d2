"""What a command inherits, which system calls it may make, and what it can do to its executor."""

import os
import signal

import pyseccomp
import pytest

from melra.sandbox.profiles import load_profile
from melra.toolchains.layouts import layouts
from tests.support.podman import PATH as IMAGE_PATH
from tests.support.sandboxes import VIEWS, WITHOUT_LANDLOCK, before_main
from tests.support.site import SYSTEM_PATH, python

STATUS = "dict(map(str.strip, line.split(':', 1)) for line in open(f'/proc/{sys.argv[1]}/status'))"
SYSCALL = """
    import ctypes
    libc = ctypes.CDLL(None, use_errno=True)
    def call(*words):
        failed = libc.syscall(*map(ctypes.c_long, (*words, 0, 0, 0, 0, 0, 0)[:7])) < 0
        return errno.errorcode[ctypes.get_errno()] if failed else "ok"
"""
NO_PROCESS = 1 << 30
# The arguments are such that, with no filter, each call fails for another reason and does nothing.
REFUSED_CALLS = [
    ("EPERM", "ptrace", 2, NO_PROCESS),
    ("EPERM", "process_vm_readv", NO_PROCESS, 0, 0, 0, 0, 1),
    ("EPERM", "process_vm_writev", NO_PROCESS, 0, 0, 0, 0, 1),
    ("EPERM", "pidfd_getfd", -1),
    ("EPERM", "unshare", 0x10000000 | 1),
    ("EPERM", "clone", 0x10000000 | 0x200),
    ("ENOSYS", "clone3"),
    ("EPERM", "setns", -1),
    ("EPERM", "chroot"),
    ("EPERM", "open_tree", -1),
    ("EPERM", "keyctl", -1),
    ("EPERM", "add_key"),
    ("EPERM", "request_key"),
    ("ENOSYS", "io_uring_setup"),
    ("EPERM", "perf_event_open", 0, 0, 0, 0, -1),
    ("EPERM", "userfaultfd", -1),
    ("EPERM", "ioctl", -1, 0x5412),
    ("EPERM", "ioctl", -1, 1 << 32 | 0x5412),
    ("EPERM", "ioctl", -1, 0x541C),
    ("EAFNOSUPPORT", "socket", 40, 0xFFFF),
    ("EAFNOSUPPORT", "socket", 1 << 32 | 40, 0xFFFF),
    ("EAFNOSUPPORT", "socket", 15, 0xFFFF),
]


async def test_the_environment_holds_only_what_was_asked_for(rig, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "secret")
    assert (await rig.run("env")).stdout == f"PATH={SYSTEM_PATH}\n"


async def test_the_supervisor_passes_on_only_harmless_variables(site, backend):
    site.extra_environment = {"A_TOKEN": "secret", "TERM": "dumb"}
    async with site.kernel() as agent:
        done = await agent.ok(python("print(open('/proc/self/environ').read(), end='')"))
    variables = set(done["output"]["stdout"].strip("\0").split("\0"))
    for_tools = [f"{rule['name']}={rule['value']}" for rule in layouts()["set"]]
    # These are set if the system has cargo and uv.
    cargo_home, path = ("/run/home", IMAGE_PATH) if backend == "container" else (site.user_home, SYSTEM_PATH)
    variables -= {f"CARGO_HOME={cargo_home}/.cargo", "UV_CACHE_DIR=/run/home/.uv-cache"}
    assert variables == {"TERM=dumb", "HOME=/run/home", f"PATH={path}", "GIT_EDITOR=true", *for_tools}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("process", ["self", "1"])
async def test_neither_a_command_nor_its_executor_has_a_capability(rig, view, process):
    status = await rig.probe(STATUS, process, view=view)
    assert {int(status[f"Cap{name}"], 16) for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


async def test_an_executor_that_kept_its_capabilities_would_pass_them_on(rig):
    keep = before_main("m.linux.drop_capabilities = m.linux.empty_bounding_set = lambda: None")
    assert int((await rig.probe(STATUS, "self", edit=keep))["CapEff"], 16)


async def test_dangerous_system_calls_are_refused(rig):
    native = pyseccomp.Arch.NATIVE
    calls = [(pyseccomp.resolve_syscall(native, name), *words) for _, name, *words in REFUSED_CALLS]
    each = f"[call(*words) for words in {calls}]"
    filtered = await rig.probe(each, first=SYSCALL)
    control = await rig.probe(each, first=SYSCALL, syscalls=[])
    assert filtered == [refusal for refusal, *_ in REFUSED_CALLS]
    assert [row for row, seen in zip(REFUSED_CALLS, control, strict=True) if seen == row[0]] == []


async def test_no_new_user_namespace_can_be_made_even_without_the_filter(rig):
    flags = [flag for flag in load_profile("command").flags if flag != "--disable-userns"]
    assert (await rig.run("unshare", "--user", "true", syscalls=[])).status == 1
    assert (await rig.run("unshare", "--user", "true", syscalls=[], flags=flags)).status == 0


async def test_a_command_sees_no_process_of_the_host(rig):
    others = "[int(name) for name in os.listdir('/proc') if name.isdigit() and int(name) != os.getpid()]"
    assert await rig.probe(others) == [1]
    assert os.getpid() in await rig.probe(others, confined=False)


@pytest.mark.parametrize("view", VIEWS)
async def test_a_command_inherits_only_its_three_streams(rig, view):
    inherited = "[fd for fd in range(1024) if attempt(os.fstat, fd) == 'ok']"
    assert await rig.probe(inherited, view=view) == [0, 1, 2]


async def test_a_command_starts_with_no_signal_ignored_or_blocked(rig):
    ignored = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        ran = await rig.run("grep", "-E", "Sig(Ign|Blk)", "/proc/self/status")
    finally:
        signal.signal(signal.SIGHUP, ignored)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    # The C library keeps the signals past 31 for itself.
    assert [int(mask, 16) & 0x7FFFFFFF for mask in ran.stdout.split()[1::2]] == [0, 0]


async def test_the_evidence_pipe_and_the_executors_memory_are_out_of_reach_with_any_one_guard(rig):
    get_fd = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "pidfd_getfd")
    reach = f"""[
        call({get_fd}, os.pidfd_open(1), 3), attempt(os.readlink, '/proc/1/fd/3'),
        attempt(os.open, '/proc/1/mem', os.O_RDONLY), attempt(os.listdir, '/proc/1/root'),
    ]"""
    dumpable = "m.linux.PR_SET_DUMPABLE = m.linux.PR_SET_CHILD_SUBREAPER"
    no_guard = before_main(f"{dumpable}; m.landlock.version = lambda: 0")
    assert "ok" not in await rig.probe(reach, first=SYSCALL)
    assert "ok" not in await rig.probe(reach, first=SYSCALL, syscalls=[], edit=WITHOUT_LANDLOCK)
    assert "ok" not in await rig.probe(reach, first=SYSCALL, syscalls=[], edit=before_main(dumpable))
    assert (await rig.probe(reach, first=SYSCALL, syscalls=[], edit=no_guard))[1::2] == ["ok", "ok"]


async def test_no_signal_from_a_command_stops_its_executor(rig):
    signals = "{attempt(os.kill, 1, number) for number in range(1, 32)}.pop()"
    # They are sent, and the answer still comes.
    assert await rig.probe(signals, edit=WITHOUT_LANDLOCK) == "ok"


async def test_a_command_cannot_starve_the_executor_that_watches_it(rig):
    starve = """[
        attempt(resource.prlimit, 1, resource.RLIMIT_NOFILE, (64, 64)),
        attempt(os.setpriority, os.PRIO_PROCESS, 1, 19),
        attempt(os.setpriority, os.PRIO_PGRP, 1, 19),
        attempt(os.setpriority, os.PRIO_USER, 0, 19),
        attempt(os.sched_setaffinity, 1, os.sched_getaffinity(0)),
        attempt(os.sched_setscheduler, 1, os.SCHED_IDLE, os.sched_param(0)),
    ]"""
    assert await rig.probe(starve, first="import resource") == ["EPERM"] * 6
    assert await rig.probe(starve, first="import resource", syscalls=[]) == ["ok"] * 6
    assert (await rig.run("nice", "true")).stderr == ""
