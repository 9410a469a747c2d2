"""The container's own walls: the arguments of `podman run` or `docker run`, each with its reason."""

import errno
import os
from collections.abc import Iterable

from melra.contract.canonical import JsonObject
from melra.policy.model import Limits
from melra.sandbox.engine import Abilities, refused
from melra.sandbox.profiles import Bind, Profile

_SPARE_BYTES = 512 << 20
_SPARE_PROCESSES = 64
_MOST_PROCESSES = 1 << 22
# Bubblewrap makes these itself, before its own filter refuses them.
_FOR_BUBBLEWRAP = {"pivot_root", "open_tree", "move_mount"}

_ALWAYS = (
    "--rm",
    "--pull=never",
    "--read-only",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--ipc=private",
    # Ids mapped any other way could not use the workspace. To a rootless engine the host's are the user's.
    "--userns=host",
    # Process 1 must be ours, whatever the image or the engine's settings would start.
    "--entrypoint=python3",
    "--init=false",
    "--no-healthcheck",
    "--workdir=/",
    "--stop-timeout=0",
    "--log-driver=none",
    # The stock profiles forbid `mount`, and SELinux would have the user's files relabelled.
    "--security-opt=apparmor=unconfined",
    "--security-opt=label=disable",
)
# The kernel gives bubblewrap a /proc of its own only if no part of the container's is masked.
_BY_ENGINE = {
    "podman": (
        "--security-opt=unmask=/proc/*",
        "--pid=private",
        "--uts=private",
        "--read-only-tmpfs=false",
        "--image-volume=ignore",
        "--systemd=false",
        "--http-proxy=false",
    ),
    "docker": ("--security-opt=systempaths=unconfined",),
}


def walls(
    engine: str, able: Abilities, profile: Profile, limits: Limits, mounts: Iterable[Bind]
) -> list[str]:
    uid, gid = (0, 0) if able.rootless else (os.geteuid(), os.getegid())
    arguments = [*_ALWAYS, *_BY_ENGINE[engine], f"--user={uid}:{gid}"]
    if uid == 0:
        # Without it the kernel does not let root be mapped into bubblewrap's user namespace.
        arguments.append("--cap-add=SETFCAP")
    if "--share-net" in profile.flags:
        arguments.append("--network=host")
    else:
        arguments += ["--network=none", f"--hostname={os.uname().nodename}"]
    if able.limits:
        # Well above the policy's limits, which the executor enforces and names. These are for when it cannot.
        arguments.append(f"--pids-limit={min(2 * limits.processes + _SPARE_PROCESSES, _MOST_PROCESSES)}")
        if limits.memory_bytes:
            arguments.append(f"--memory={2 * limits.memory_bytes + _SPARE_BYTES}")
    return [*arguments, *map(_mount, mounts)]


def outer_filter(profile: Profile) -> JsonObject:
    """The calls that a profile always denies. Docker's stock filter would stop bubblewrap."""
    rules = [
        {
            "names": [name for name in rule["deny"] if name not in _FOR_BUBBLEWRAP],
            "action": "SCMP_ACT_ERRNO",
            "errnoRet": getattr(errno, rule.get("errno", "EPERM")),
        }
        for rule in profile.syscalls
        if "when" not in rule
    ]
    return {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}


def _mount(mount: Bind) -> str:
    """Both engines read this as one record of CSV, so within quotes a comma starts no new option."""
    # CSV drops a carriage return and JSON replaces a stray byte, and either would name another folder.
    if "\r" in mount.source or mount.source.encode(errors="replace").decode() != mount.source:
        raise refused(f"an engine cannot be given the path {mount.source!a}", "Rename that folder.")
    source = mount.source.replace('"', '""')
    return f'--mount=type=bind,"source={source}",target={mount.target}' + ",readonly" * (not mount.writable)
