"""`system info`, which the supervisor answers itself."""

import os
import platform
import sys

from melra.contract.effect import Effect
from melra.contract.request import Request
from melra.effects.handler import Attempt
from melra.policy.decide import Proposal

# The contract's names for architectures are Node's.
_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}


class SystemHandler:
    kind = "system"
    actions: tuple[str, ...] = ("info",)

    async def propose(self, request: Request, owner: str) -> Proposal:
        effect = Effect(capability="system.info", effect="read", risk="low", target="local-system")
        return Proposal(request, effect, (effect.target,))

    async def perform(self, attempt: Attempt) -> None:
        host, page_bytes = os.uname(), os.sysconf("SC_PAGE_SIZE")
        attempt.sandbox = {"backend": "supervisor"}
        attempt.output = {
            "platform": sys.platform,
            "release": host.release,
            "architecture": _ARCHITECTURES.get(host.machine, host.machine),
            "hostname": host.nodename,
            "cpuCount": len(os.sched_getaffinity(0)),
            "totalMemoryBytes": os.sysconf("SC_PHYS_PAGES") * page_bytes,
            "freeMemoryBytes": os.sysconf("SC_AVPHYS_PAGES") * page_bytes,
            "pythonVersion": platform.python_version(),
        }
