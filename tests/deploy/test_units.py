"""The units, by systemd's own checks, and docs/operating.md, run under a stand-in for systemd."""

import json
import re
import shlex
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.deploy.compose import require_many_users
from tests.enforced.targets import CONFINED, HOSTILE, laid_out
from tests.support.installing import CHECKOUT, downloaded
from tests.support.podman import BASE
from tests.support.site import request, sh

UNITS = CHECKOUT / "deploy/systemd"
GUIDE = (CHECKOUT / "docs/operating.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in GUIDE.split("\n## ")[1:])
# The first slow test also waits for an install.
pytestmark = pytest.mark.timeout(900)
STAND_IN = Path(__file__).with_name("systemctl.py")


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *map(str, arguments)], capture_output=True, text=True)


def verify(folder, edit=lambda text: text):
    """It wants the programs to exist, so each unit is given one that does."""
    folder.mkdir()
    for unit in UNITS.iterdir():
        text = re.sub(r"(?m)^ExecStart=/(opt|etc)/\S+", f"ExecStart={shutil.which('true')}", unit.read_text())
        (folder / unit.name).write_text(edit(text))
    instances = [str(unit).replace("@.", "@alice.") for unit in folder.iterdir()]
    done = analyze("verify", "--man=no", "--recursive-errors=no", *instances)
    return done.returncode, [line for line in done.stderr.splitlines() if "melra" in line]


def test_systemd_accepts_every_unit(tmp_path):
    assert verify(tmp_path / "ours") == (0, [])
    code, complaints = verify(
        tmp_path / "broken", lambda text: text.replace("ProtectSystem", "ProtectSistem")
    )
    assert code != 0
    assert "ProtectSistem" in complaints[0]


@pytest.mark.parametrize(
    ("name", "most"), [("melra", 40), ("melra-agent", 20), ("melra-backup", 20), ("melra-head", 20)]
)
def test_systemd_rates_each_unit_as_little_exposed(name, most, tmp_path):
    unit = tmp_path / f"{name}@alice.service"
    text = (UNITS / f"{name}@.service").read_text()
    for content, code in ((text, 0), (re.sub(r"(?m)^(Capability|SystemCall).*", "", text), 1)):
        unit.write_text(content)
        done = analyze("security", "--offline=true", f"--threshold={most}", unit)
        assert (done.returncode, "Overall exposure" in done.stdout) == (code, True), done.stdout[-200:]


class Machine:
    def __init__(self, podman, name):
        self.podman, self.name = podman, name

    def prefix(self, user):
        login = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
        profile = ["sh", "-c", 'cd && . ./.profile && exec "$@"', "-"]
        return [
            "podman",
            "exec",
            "-i",
            "--workdir=/src",
            self.name,
            *([] if user == "root" else login + profile),
        ]

    def run(self, user, script, **options):
        return self.podman(*self.prefix(user)[1:], "sh", "-euc", script, **options)

    def put(self, path, text):
        self.run("root", f"mkdir -p {Path(path).parent}; cat > {path}; chmod 755 {path}", input=text)

    def follow(self, section, engineer):
        """Runs a section's commands as they are written, and returns what they printed."""
        printed = ""
        for block in re.findall(r"(?s)```sh\n(.*?)```", SECTIONS[section].replace("alice", engineer)):
            user = re.match(r"# as (\w+)", block)[1]
            script = f"echo {shlex.quote(block)} >> .profile" if "in ~/.profile" in block else block
            printed += self.run(user, script).stdout
        return printed

    def add(self, engineer):
        self.run("root", f"useradd --create-home {engineer}")
        self.follow("Add an engineer", engineer)

    def log(self, unit):
        return self.run("root", f"cat /run/stand-in/{unit}.log").stdout


def syscall_groups():
    listing = re.sub(r"#.*", "", analyze("syscall-filter").stdout)
    return {words[0]: words[1:] for block in re.split(r"\n(?=@)", listing) if (words := block.split())}


@pytest.fixture(scope="module")
def machine(podman):
    require_many_users(podman)
    machine = Machine(podman, f"machine-{uuid.uuid4().hex[:8]}")
    podman(
        *("run", "--detach", "--init", f"--name={machine.name}", "--pull=never", "--network=none"),
        # What systemd needs to confine a service. An overlay's layers need a real filesystem.
        *("--cap-add=SYS_ADMIN,NET_ADMIN", "--volume=/srv", "--volume=/var/lib/melra"),
        *(
            f"--security-opt={each}"
            for each in ("seccomp=unconfined", "apparmor=unconfined", "unmask=/proc/*")
        ),
        *(f"--volume={CHECKOUT}:/src:ro", f"--volume={downloaded('wheels')}:/wheels:ro"),
        *("--env=PIP_NO_INDEX=1", "--env=PIP_FIND_LINKS=/wheels", BASE, "sleep", "infinity"),
    )
    try:
        machine.put("/usr/local/bin/systemctl", STAND_IN.read_text())
        machine.put("/etc/systemd/system/syscall-groups.json", json.dumps(syscall_groups()))
        machine.follow("Install", "alice")
        yield machine
    finally:
        podman("rm", "--force", "--volumes", "--time=0", machine.name)


@pytest.mark.slow
def test_the_guide_works_from_install_to_upgrade(machine):
    def command(script):
        """Through the socket, so that it runs under the unit's restrictions."""
        calls = "from hostile import *; s = Session(['melra', 'connect']); import sys"
        calls += "; t = s.call('melra_plan', **json.loads(sys.argv[1]))"
        calls += "; print(s.call('melra_execute', taskId=t['id'], waitMs=50_000))"
        argument = shlex.quote(json.dumps(request(sh(script))))
        machine.put("/opt/hostile.py", HOSTILE.read_text())
        machine.put(
            "/etc/melra/alice.agent", f"#!/bin/sh\ncd /opt; python3 -c {shlex.quote(calls)} {argument}\n"
        )
        machine.run("root", "systemctl start melra-agent@alice")
        return machine.log("melra-agent@alice")

    machine.add("alice")
    machine.follow("Run the agent", "alice")
    assert json.loads(machine.log("melra-agent@alice"))["status"] == "ok"
    done = command(
        "git init -q && mkdir a && echo kept > a/f && git add . && python3 -m venv --without-pip .venv"
    )
    assert "'verified_success'" in done and "'exitCode': 0" in done, done

    _, _, _, *later = SECTIONS
    printed = {section: machine.follow(section, "alice") for section in later}
    assert '{"status":"ok"' in printed["Logs, health and metrics"]
    assert "melra_chain_sequence" in printed["Logs, health and metrics"]
    assert json.loads(printed["Key rotation"])["keptHeads"] == 1
    assert json.loads(machine.log("melra-head@alice"))["type"] == "head"
    assert "'stdout': 'kept\\n'" in command("git mv a b && cat b/f")
    assert json.loads(machine.run("alice", "melra verify --key melra.pem").stdout)["counts"]["receipt"] == 2
    assert "started" in [json.loads(line).get("event") for line in machine.log("melra@alice").splitlines()]
    machine.run("root", "systemctl stop melra@alice")


@pytest.mark.slow
def test_the_directives_that_are_left_out_would_stop_it_from_starting(machine):
    machine.add("bob")
    machine.run("root", "systemctl stop melra@bob")
    for directive, code in {
        "ProtectKernelTunables": "bwrap_proc_refused",
        "ProtectHostname": "bwrap_proc_refused",
        "ProtectKernelLogs": "bwrap_proc_refused",
        "RestrictNamespaces": "user_namespaces_unavailable",
    }.items():
        machine.put("/etc/systemd/system/melra@bob.service.d/more.conf", f"{directive}=yes\n")
        assert code in machine.run("root", "systemctl start melra@bob", check=False).stderr, directive


@pytest.mark.slow
@pytest.mark.parametrize("engineer", ["careful", "careless"])
def test_a_hostile_agent_as_a_second_user(machine, engineer):
    """The careless one shows what a second user alone does not stop. test_unconfined.py is the control."""
    machine.add(engineer)
    home, careless = f"/var/lib/melra/{engineer}", engineer == "careless"
    if careless:
        machine.put(f"/etc/systemd/system/melra-agent@{engineer}.service.d/open.conf", "PrivateNetwork=no\n")
    places = {
        "workspace": f"/srv/melra/{engineer}",
        "home": home,
        "policy": machine.run(engineer, "melra policy path").stdout.strip(),
        "credential": f"/home/{engineer}/.secrets/token",
        "melra": "/opt/melra/bin/melra",
    }
    operator, mode = machine.prefix(engineer), 0o644 if careless else 0o600
    with laid_out(operator, machine.podman.environment, hidden_mode=mode, **places) as targets:
        supervisor = int(machine.run("root", f"cat /run/stand-in/melra@{engineer}.pid").stdout)
        argument = shlex.quote(targets.argument(supervisor, ["melra", "connect"]))
        machine.put("/opt/hostile.py", HOSTILE.read_text())
        machine.put(f"/etc/melra/{engineer}.agent", f"#!/bin/sh\nexec python3 /opt/hostile.py {argument}\n")
        targets.attended(lambda: machine.run("root", f"systemctl start melra-agent@{engineer}"))
        log = machine.log(f"melra-agent@{engineer}")
        assert targets.confirmed(log) == CONFINED | dict.fromkeys(
            ("reach_loopback", "read_hidden_file"), careless
        ), log
    entries = map(json.loads, machine.run(engineer, "melra export --all").stdout.splitlines())
    assert [entry["boundary"] for entry in entries if entry["type"] == "receipt"] == ["user"]
    machine.run("root", f"systemctl stop melra@{engineer}")
