"""Compile a profile's system call rules to a filter, with libseccomp."""

import errno
import os
from typing import Any

from melra.contract.canonical import JsonObject
from melra.sandbox.backend import SandboxUnavailable


def compile_filter(rules: list[JsonObject]) -> bytes:
    try:
        import pyseccomp
    except (ImportError, OSError, RuntimeError):
        raise SandboxUnavailable(
            "seccomp_unavailable",
            "libseccomp is missing, so no sandbox can be given its system call filter.",
            "Install it (`apt-get install libseccomp2`).",
        ) from None

    # The filter knows only this machine's native calls, and kills a process that makes any other.
    program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    program.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    for rule in rules:
        action = pyseccomp.ERRNO(getattr(errno, rule.get("errno", "EPERM")))
        for name in rule["deny"]:
            for conditions in _alternatives(pyseccomp, rule.get("when")):
                program.add_rule(action, name, *conditions)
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
