"""Compile a profile's system call rules to a filter, with libseccomp."""

import errno
import os
from functools import cache
from typing import Any

from melra.contract.canonical import JsonObject
from melra.sandbox.backend import SandboxUnavailable
from melra_executors.renames import UNHEARD


def compile_filter(rules: list[JsonObject]) -> bytes:
    seccomp = _library()
    # The filter knows only this machine's native calls, and kills a process that makes any other.
    program = seccomp.SyscallFilter(seccomp.ALLOW)
    program.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    for rule in rules:
        action = seccomp.ERRNO(getattr(errno, rule.get("errno", "EPERM")))
        for name in rule["deny"]:
            for conditions in _alternatives(seccomp, rule.get("when")):
                program.add_rule(action, name, *conditions)
    return _exported(program)


@cache
def rename_filter() -> JsonObject:
    """What `melra_executors.renames` needs: a filter that stops each rename, and the numbers of calls."""
    seccomp = _library()
    program = seccomp.SyscallFilter(seccomp.ALLOW)
    numbers = {
        name: seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)
        for name in ("rename", "renameat", "renameat2", "seccomp")
    }
    for name in ("rename", "renameat", "renameat2"):
        # Newer architectures lack the older calls.
        if numbers[name] >= 0:
            program.add_rule(seccomp.NOTIFY, name, seccomp.Arg(5, seccomp.NE, UNHEARD))
    return numbers | {"filter": _exported(program).hex()}


def _library() -> Any:
    try:
        import pyseccomp
    except (ImportError, OSError, RuntimeError):
        raise SandboxUnavailable(
            "seccomp_unavailable",
            "libseccomp is missing, so no sandbox can be given its system call filter.",
            "Install it (`apt-get install libseccomp2`).",
        ) from None
    return pyseccomp


def _exported(program: Any) -> bytes:
    with open(os.memfd_create("seccomp"), "w+b") as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()


def _alternatives(seccomp: Any, when: JsonObject | None) -> list[list[object]]:
    if when is None:
        return [[]]
    index = when["argument"]
    if "mask" in when:
        return [[seccomp.Arg(index, seccomp.MASKED_EQ, when["mask"], when["equals"])]]
    # One rule can test an argument only once, so "none of these" is spelt out value by value.
    highest = max(when["noneOf"])
    gaps = [value for value in range(highest) if value not in when["noneOf"]]
    return [[seccomp.Arg(index, seccomp.GT, highest)], *([seccomp.Arg(index, seccomp.EQ, v)] for v in gaps)]
