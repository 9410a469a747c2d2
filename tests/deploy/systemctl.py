#!/opt/melra/bin/python
"""A stand-in for systemd, inside a test's container. It starts a unit as the unit's own file says.

It applies the user, the environment, the mounts, the namespaces and the system call filters, as
systemd.exec(5) describes them. A directive that is neither applied nor listed as passed over is an error.
"""

import errno
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

UNITS, STATE = Path("/etc/systemd/system"), Path("/run/stand-in")
GROUPS = UNITS / "syscall-groups.json"
PASSED_OVER = {
    *("Description", "Wants", "After", "RequiresMountsFor", "WantedBy", "SyslogIdentifier", "ExecReload"),
    *("Restart", "RestartSec", "KillMode", "OOMPolicy", "RuntimeDirectoryPreserve"),
    *("ProtectClock", "ProtectControlGroups", "ProtectKernelModules", "LockPersonality", "RestrictRealtime"),
    "SystemCallArchitectures",
}
COVERS = {
    "ProtectKernelTunables": "/proc/sys",
    "ProtectHostname": "/proc/sys/kernel/hostname",
    "ProtectKernelLogs": "/proc/kmsg",
}


class Unit:
    def __init__(self, name):
        self.name, self._values, self._used = name, defaultdict(list), set()
        template, instance = name.split("@")
        for path in (UNITS / f"{template}@.service", *UNITS.glob(f"{name}.service.d/*.conf")):
            for line in path.read_text().splitlines():
                if "=" in line and not line.startswith("#"):
                    key, value = line.replace("%i", instance).replace("%%", "%").split("=", 1)
                    self._values[key] += shlex.split(value)

    def words(self, key):
        self._used.add(key)
        return self._values.get(key, [])

    def last(self, key, default=None):
        return [default, *self.words(key)][-1]

    def unknown(self):
        return self._values.keys() - self._used - PASSED_OVER


def environment_of(unit):
    account = subprocess.check_output(["getent", "passwd", unit.last("User")], text=True).split(":")
    lines = ["PATH=/usr/local/bin:/usr/bin:/bin", f"HOME={account[5]}", *unit.words("Environment")]
    for path in (Path(each.lstrip("-")) for each in unit.words("EnvironmentFile")):
        lines += path.read_text().split() if path.exists() else []
    return dict(line.split("=", 1) for line in lines)


def own_folders(unit):
    user = unit.last("User")
    for kind, base in (("State", "/var/lib"), ("Runtime", "/run")):
        mode = unit.last(f"{kind}DirectoryMode", "0755")
        for folder in (f"{base}/{name}" for name in unit.words(f"{kind}Directory")):
            subprocess.run(["install", "-d", "-o", user, "-g", user, "-m", mode, folder], check=True)
            yield folder


def view_of(unit):
    """Bubblewrap, as root and with no user namespace, makes the mounts that systemd would."""
    view = ["bwrap", "--ro-bind" if unit.last("ProtectSystem") == "strict" else "--bind", "/", "/"]
    view += ["--bind", "/proc", "/proc", "--dev-bind", "/dev", "/dev"]
    if unit.last("PrivateDevices") == "yes":
        view += ["--dev", "/dev", "--dev-bind", "/dev/pts", "/dev/pts"]
    emptied = [each.split(":")[0].lstrip("-") for each in unit.words("TemporaryFileSystem")]
    emptied += [each.lstrip("-") for each in unit.words("InaccessiblePaths")]
    emptied += ("/home", "/root") if unit.last("ProtectHome") in ("yes", "tmpfs") else ()
    view += [word for path in emptied for word in ("--tmpfs", path)]
    for path in ("/tmp", "/var/tmp") if unit.last("PrivateTmp") == "yes" else ():
        view += ["--perms", "1777", "--tmpfs", path]
    covered = [path for key, path in COVERS.items() if unit.last(key) == "yes"]
    binds = [("--bind", path) for path in (*own_folders(unit), *unit.words("ReadWritePaths"))]
    binds += [("--ro-bind", path) for path in (*unit.words("BindReadOnlyPaths"), *covered)]
    for how, path in binds:
        view += [word for above in reversed(Path(path).parents[:-1]) for word in ("--dir", str(above))]
        view += [how, path, path]
    view += [word for path in emptied for word in ("--remount-ro", path)]
    view += ["--unshare-net"] * (unit.last("PrivateNetwork") == "yes")
    view += ["--unshare-ipc"] * (unit.last("PrivateIPC") == "yes")
    hiding = f'mount -t proc -o hidepid={unit.last("ProtectProc", "off")} proc /proc && exec "$@"'
    return [
        "unshare",
        "--mount",
        "sh",
        "-c",
        hiding,
        "-",
        *view,
        "--chdir",
        unit.last("WorkingDirectory", "/"),
    ]


def user_of(unit):
    user = unit.last("User")
    groups = ",".join([user, *unit.words("SupplementaryGroups")])
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", f"--groups={groups}", "--inh-caps=-all"]
    become += ["--bounding-set=-all"] * (not unit.words("CapabilityBoundingSet"))
    return become + ["--no-new-privs"] * (unit.last("NoNewPrivileges") == "yes")


def filters_of(unit):
    groups = json.loads(GROUPS.read_text())

    def expanded(names):
        return {call for name in names for call in (expanded(groups[name]) if name in groups else [name])}

    allowed = expanded(["@default", *unit.words("SystemCallFilter")])
    families = [getattr(socket, name) for name in unit.words("RestrictAddressFamilies")]
    return {
        "allowed": sorted(allowed),
        "errno": getattr(errno, unit.last("SystemCallErrorNumber")),
        "families": [family for family in range(64) if family not in families],
        "missing": ["openat2"] * (unit.last("RestrictSUIDSGID") == "yes"),
        "namespaces": unit.last("RestrictNamespaces") != "yes",
    }


def execute(filters, *argv):
    import pyseccomp as seccomp

    filters = json.loads(filters)
    denying, allowing = (
        seccomp.SyscallFilter(seccomp.ALLOW),
        seccomp.SyscallFilter(seccomp.ERRNO(filters["errno"])),
    )
    for family in filters["families"]:
        denying.add_rule(seccomp.ERRNO(errno.EAFNOSUPPORT), "socket", seccomp.Arg(0, seccomp.EQ, family))
    for call in filters["missing"]:
        denying.add_rule(seccomp.ERRNO(errno.ENOSYS), call)
    new_user = seccomp.Arg(0, seccomp.MASKED_EQ, 0x10000000, 0x10000000)
    for call in () if filters["namespaces"] else ("clone", "unshare"):
        denying.add_rule(seccomp.ERRNO(errno.EPERM), call, new_user)
    for call in filters["allowed"]:
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, call) >= 0:
            allowing.add_rule(seccomp.ALLOW, call)
    denying.load()
    allowing.load()
    os.execv(argv[0], argv)


def start(name):
    """Waits for READY=1, or else for the end. What it prints goes to /run/stand-in/NAME.log."""
    unit, log = Unit(name), STATE / f"{name}.log"
    kind, environment, mask = unit.last("Type"), environment_of(unit), int(unit.last("UMask", "0022"), 8)
    command = [word.replace("$$", "$") for word in unit.words("ExecStart")]
    argv = [*view_of(unit), "--", *user_of(unit), __file__, "execute", json.dumps(filters_of(unit)), *command]
    if unit.unknown():
        sys.exit(f"The stand-in does not know {unit.unknown()}.")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices, log.open("w") as output:
        (address := STATE / f"{name}.notify").unlink(missing_ok=True)
        notices.bind(str(address))
        address.chmod(0o777)
        notices.settimeout(0.1)
        environment |= {"NOTIFY_SOCKET": str(address)} if kind == "notify" else {}
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(argv, env=environment, umask=mask, start_new_session=True, **streams)
        while process.poll() is None:
            try:
                if notices.recv(100) == b"READY=1":
                    child = subprocess.check_output(["pgrep", "-P", str(process.pid)])
                    return (STATE / f"{name}.pid").write_bytes(child)
            except TimeoutError:
                pass
    if process.returncode or kind == "notify":
        sys.exit(log.read_text() or "It ended before it was ready.")
    return None


def stop(name):
    if (record := STATE / f"{name}.pid").exists():
        os.kill(pid := int(record.read_text()), signal.SIGTERM)
        while os.path.exists(f"/proc/{pid}"):
            time.sleep(0.05)
        record.unlink()


def reload(name):
    pid = (STATE / f"{name}.pid").read_text().strip()
    subprocess.run([word.replace("$MAINPID", pid) for word in Unit(name).words("ExecReload")], check=True)


def main(verb, *names):
    STATE.mkdir(exist_ok=True)
    steps = {
        "start": [start],
        "enable": [start],
        "stop": [stop],
        "restart": [stop, start],
        "reload": [reload],
    }
    for name in names:
        if name.endswith(".timer"):
            (UNITS / f"{name.split('@')[0]}@.timer").stat()
        elif name != "--now":
            for step in steps[verb]:
                step(name)


if __name__ == "__main__":
    execute(*sys.argv[2:]) if sys.argv[1] == "execute" else main(*sys.argv[1:])
