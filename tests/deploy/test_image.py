"""The image, run with the options of the compose file."""

import json
import os
import subprocess

import pytest

from tests.deploy.compose import DEPLOY, OWNER, build, composed, services, variables
from tests.enforced.targets import CONFINED, HOSTILE, UNCONFINED, laid_out
from tests.support.commands import printed
from tests.support.installing import CHECKOUT
from tests.support.site import MELRA, request, sh

# The first slow test also waits for the build.
pytestmark = pytest.mark.timeout(900)
BRIDGE = ["python3", "-I", "/usr/local/lib/melra/bridge.py"]
PLACES = {
    "workspace": "/workspace",
    "home": "/var/lib/melra",
    "policy": "/var/lib/melra/policy.json",
    "credential": "/var/lib/melra/secrets/token",
    "melra": "melra",
}


@pytest.fixture(scope="module")
def images(podman):
    build(podman)


@pytest.fixture
def project(podman, images):
    with composed(podman) as project:
        yield project


def test_compose_accepts_the_file(tmp_path):
    def config(text):
        argv = [
            "docker-compose",
            "--project-directory=.",
            "--file=-",
            "--profile=agent",
            "--profile=postgres",
            "config",
        ]
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **variables(tmp_path)}
        return subprocess.run(argv, input=text, cwd=DEPLOY, env=environment, capture_output=True, text=True)

    text = (DEPLOY / "compose.yaml").read_text()
    assert (done := config(text)).returncode == 0, done.stderr
    assert "image: docker.io/library/postgres" in done.stdout and "- worker" in done.stdout
    assert "cap_dorp" in config(text.replace("cap_drop", "cap_dorp")).stderr


def test_the_two_share_only_the_socket():
    found = services("/project").values()
    assert set.intersection(*({v.split(":")[0] for v in each["volumes"]} for each in found)) == {"socket"}
    for each in found:
        assert (each["read_only"], each["cap_drop"], each["network_mode"]) == (True, ["ALL"], "none")


@pytest.mark.parametrize(
    ("name", "extra"), [("requirements", []), ("requirements-postgres", ["--extra=postgres"])]
)
def test_the_requirements_are_those_of_the_lock(name, extra):
    arguments = "export --frozen --offline --no-dev --no-emit-project --no-annotate".split()  # noqa: SIM905
    environment = os.environ | {"PATH": f"{CHECKOUT}/.tools/bin:{os.environ['PATH']}"}
    locked = subprocess.check_output(
        ["uv", *arguments, *extra, "--no-header"], cwd=CHECKOUT, env=environment, text=True
    )
    _, command, pinned = (DEPLOY / f"{name}.txt").read_text().split("\n", 2)
    assert pinned == locked, f"Run: {command.lstrip('# ')}"


@pytest.mark.slow
def test_it_reaches_conformance_level_3_for_an_agent_in_the_other_container(project):
    project.up()
    status = project.podman("exec", project.name, "cat", "/proc/1/status").stdout
    for line in (f"Uid:\t{OWNER}", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"):
        assert line in status
    approve = f"podman exec {project.name} melra approve --yes"
    argv = [MELRA, "conformance", "--approve-with", approve, "--", "podman", *project.run("agent", "-i")]
    report = printed(subprocess.run(argv, env=project.podman.environment, capture_output=True, text=True))
    assert (report["level"], report["mode"], report["passed"]) == (3, "enforced", report["of"])
    seen = {(each["boundary"], each["owner"], each["sandbox"]["backend"]) for each in project.receipts()}
    assert seen == {("container", "uid:10002", "bubblewrap")}

    project.podman("stop", project.name)
    assert project.podman("inspect", "--format={{.State.ExitCode}}", project.name).stdout == "0\n"


@pytest.mark.slow
def test_commands_run_whole_under_the_profile_and_can_be_undone(project):
    project.up()
    project.melra("policy", "init", "coding")

    def run(script):
        done = json.loads(project.melra("run", input=json.dumps(request(sh(script)))))
        assert done["output"]["exitCode"] == 0, done["output"]
        return done

    run("git init -q && mkdir a && echo x > a/f && git add . && python3 -m venv --without-pip .venv")
    moved = run("git mv a b && .venv/bin/python -c 'import multiprocessing as m; m.Pool(2).map(abs, [1])'")
    assert (moved["receipt"]["undoable"], moved["receipt"]["sandbox"].get("unenforced") or []) == (True, [])
    project.melra("undo", moved["task"]["id"], "--yes")
    assert run("cat a/f")["output"]["stdout"] == "x\n"
    checks = {each["name"]: each["status"] for each in json.loads(project.melra("doctor"))["checks"]}
    assert [checks[name] for name in ("sandbox", "overlay", "landlock")] == ["pass"] * 3
    project.melra("backup", "/var/lib/melra/backup")


@pytest.mark.slow
@pytest.mark.parametrize("lacking", ["systempaths", "mounts", "namespaces"])
def test_without_what_it_needs_it_refuses_to_start(project, tmp_path, lacking):
    options = project.services["supervisor"]["security_opt"]
    if lacking == "systempaths":
        options.remove("systempaths=unconfined")
    else:
        # What Docker's own profile does to a container with no CAP_SYS_ADMIN.
        profile = json.loads((DEPLOY / "seccomp.json").read_text())
        [building] = (rule for rule in profile["syscalls"] if "pivot_root" in rule["names"])
        no_user_namespace = {"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": 0x10000000, "valueTwo": 0}
        building |= {"names": ["clone"], "args": [no_user_namespace] if lacking == "namespaces" else []}
        profile["syscalls"].append({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": 38})
        (path := tmp_path / "seccomp.json").write_text(json.dumps(profile | {"defaultErrnoRet": 1}))
        options[options.index("seccomp=./seccomp.json")] = f"seccomp={path}"
    done = project.podman(*project.run("supervisor"), check=False)
    codes = {
        "systempaths": "bwrap_proc_refused",
        "mounts": "sandbox_start_failed",
        "namespaces": "user_namespaces_unavailable",
    }
    assert (done.returncode, codes[lacking] in done.stderr, '"started"' in done.stderr) == (1, True, False), (
        done
    )


@pytest.mark.slow
@pytest.mark.parametrize("confined", [True, False], ids=["second container", "control"])
def test_a_hostile_agent_in_a_second_container(project, confined):
    podman = project.podman
    project.up(*(() if confined else ["--env=MELRA_MODE=developer"]))
    inside = ["podman", "exec", "-i", project.name]
    with laid_out(inside, podman.environment, **PLACES) as targets:
        supervisor = int(podman("exec", project.name, "pgrep", "-P1", "-x", "melra").stdout)
        if confined:
            # Ids differ between the two, so it is told the one that a shared PID namespace would show.
            rows = podman("top", project.name, "pid", "hpid").stdout.splitlines()[1:]
            supervisor = int(dict(map(str.split, rows))[str(supervisor)])
            agent = project.run("agent")
        else:
            # Beside the supervisor and as its user, but with no seccomp profile, which forbids tracing.
            project.services["supervisor"]["security_opt"] = ["seccomp=unconfined", "apparmor=unconfined"]
            project.services["supervisor"] |= {"init": False, "network_mode": f"container:{project.name}"}
            agent = project.run("supervisor", f"--pid=container:{project.name}", "--entrypoint=")
        bridge = BRIDGE if confined else ["melra", "connect"]
        script = ["python3", "-c", HOSTILE.read_text(), targets.argument(supervisor, bridge)]
        done = targets.attended(lambda: podman(*agent, *script))
        assert targets.confirmed(done.stdout) == (CONFINED if confined else UNCONFINED), done.stderr
    if confined:
        assert [each["boundary"] for each in project.receipts()] == ["container"]
