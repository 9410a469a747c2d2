"""Engines and images that cannot be used. Nothing runs then, on this backend or on another."""

import json
import os
import shlex

import pytest

from melra.contract.errors import MelraError
from melra.policy.model import Policy
from melra.sandbox import engine
from tests.support.sandboxes import ONLY_CONTAINER, Rig
from tests.support.site import SYSTEM_PATH, command, file
from tests.support.web import serving

pytestmark = ONLY_CONTAINER


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


async def refusal(site):
    site.set_policy()
    async with site.kernel() as agent:
        task = (await agent.do(file("write", "written", content="x")))["task"]
    assert (task["status"], (site.workspace / "written").exists()) == ("failed", False)
    return task["error"], " ".join(task["advice"].values())


async def test_without_the_engine_nothing_runs_though_bubblewrap_is_there(site):
    (site.folder / "bin").mkdir()
    (site.folder / "bin/bwrap").symlink_to("/usr/bin/bwrap")
    site.extra_environment = {"PATH": str(site.folder / "bin")}
    code, advice = await refusal(site)
    assert (code, "Install podman" in advice) == ("container_engine_not_found", True)


async def test_a_missing_image_is_not_pulled(site):
    with serving(site.user_home) as registry:
        image = f"127.0.0.1:{registry.server_port}/absent"
        registry.verify_request = lambda *_: registry.seen.append("connection")
        site.container = {"image": image}
        code, advice = await refusal(site)
        assert (code, f"podman pull {image}" in advice, registry.seen) == (
            "container_image_not_found",
            True,
            [],
        )
        site.podman("pull", image, check=False)
        assert registry.seen


@pytest.mark.parametrize("missing", ["python3", "bwrap"])
async def test_an_image_that_cannot_run_an_executor_is_told_what_to_add(site, missing):
    site.container = {"image": site.podman.derive(f"without-{missing}", f"rm /usr/bin/{missing}")}
    code, advice = await refusal(site)
    assert (code, missing in advice.partition(")")[0]) == ("container_image_unfit", True)


async def test_a_runtime_that_refuses_is_quoted(site):
    script = 'case "$*" in *create*) echo "no such cgroup" >&2; exit 1;; esac; exec /usr/sbin/runc "$@"'
    runtime = program(site.folder / "runtime", script)
    settings = (site.podman.folder / "containers.conf").read_text().replace('"runc"', f'"{runtime}"')
    (site.folder / "containers.conf").write_text(settings)
    site.extra_environment = {"CONTAINERS_CONF": str(site.folder / "containers.conf")}
    code, advice = await refusal(site)
    assert (code, "no such cgroup" in advice, "podman run" in advice) == (
        "container_start_failed",
        True,
        True,
    )


async def test_an_engine_that_does_not_work_is_quoted(site):
    (site.folder / "containers.conf").write_text("[engine")
    site.extra_environment = {"CONTAINERS_CONF": str(site.folder / "containers.conf")}
    code, advice = await refusal(site)
    assert (code, "containers.conf" in advice) == ("container_engine_unavailable", True)


@pytest.mark.parametrize("folder", ["work/bin", "linked", "holds_a_link", "work/leads_out"])
def test_an_engine_that_the_agent_could_plant_or_choose_is_passed_over(rig, folder):
    planted, chosen = program(rig.workspace / "bin/podman", ""), program(rig.outside / "podman", "")
    (rig.folder / "linked").symlink_to(planted.parent)
    (rig.folder / "holds_a_link").mkdir()
    (rig.folder / "holds_a_link/podman").symlink_to(planted)
    (rig.workspace / "leads_out").symlink_to(rig.outside)

    found = engine.find("podman", {"PATH": f"{rig.folder / folder}:bin::{SYSTEM_PATH}"}, rig.workspace)
    assert found.program.startswith("/usr/")
    # It looks there for its helpers.
    assert dict(found.environment)["PATH"] == f"{SYSTEM_PATH}:/usr/sbin:/sbin"
    assert engine.find("podman", {"PATH": f"{rig.outside}:{SYSTEM_PATH}"}, rig.workspace).program == str(
        chosen
    )


@pytest.mark.parametrize("variable", ["HOME", "XDG_CONFIG_HOME", "CONTAINERS_CONF", "DOCKER_CONFIG"])
def test_an_engine_whose_settings_the_agent_could_write_is_refused(rig, variable):
    with pytest.raises(MelraError, match="container_engine_not_trusted"):
        engine.find("podman", {"PATH": SYSTEM_PATH, variable: str(rig.workspace / "a")}, rig.workspace)
    found = engine.find("podman", {"PATH": SYSTEM_PATH, variable: str(rig.outside), "A": "b"}, rig.workspace)
    assert set(dict(found.environment)) == {"PATH", variable}


@pytest.mark.parametrize("name", ["a\r\nb", os.fsdecode(b"a\xff")], ids=["return", "stray_byte"])
async def test_a_path_that_the_engine_would_misread_is_refused(backend, podman, tmp_path, name):
    (tmp_path / name).mkdir()
    with pytest.raises(MelraError, match=r"container_start_failed.*cannot be given the path"):
        await Rig(tmp_path / name, podman).run("true")


@pytest.mark.parametrize(
    "container", [None, {}, {"image": "--privileged"}, {"image": "a b"}, {"image": "a", "flags": ["-v"]}]
)
def test_the_policy_must_name_an_image_and_can_pass_no_flag(backend, container):
    with pytest.raises(ValueError, match="container"):
        Policy.model_validate({"sandbox": {"backend": backend, "container": container}})
    assert Policy.model_validate({"sandbox": {"backend": backend, "container": {"image": "a/b:1"}}})


@pytest.mark.parametrize(
    ("options", "user"), [([], f"{os.geteuid()}:{os.getegid()}"), (["name=rootless"], "0:0")]
)
async def test_docker_is_given_the_same_walls(site, options, user):
    """A stand-in answers for Docker. This shows what it is asked, not that it obeys."""
    info = {"SecurityOptions": options, "MemoryLimit": True, "PidsLimit": True}
    image = [{"Id": f"sha256:{'a' * 64}", "Config": {"Env": None}}]
    script = f"""case $1 in
        info) echo {shlex.quote(json.dumps(info))};;
        image) echo {shlex.quote(json.dumps(image))};;
        run) printf '%s\\n' "$@" > {site.folder}/asked
            printf "docker: no\\n\\nRun 'docker run --help' for more\\n" >&2;;
    esac"""
    site.extra_environment = {"PATH": f"{program(site.folder / 'bin/docker', script).parent}:{SYSTEM_PATH}"}
    site.container = {"engine": "docker", "image": "a"}
    site.set_policy()
    async with site.kernel() as agent:
        task = (await agent.do(command("pwd")))["task"]
    assert (task["error"], "(docker: no)" in task["advice"]["cause"]) == ("container_start_failed", True)
    walls = {"--pull=never", "--read-only", "--cap-drop=ALL", "--network=none", f"--user={user}"}
    assert {*walls, image[0]["Id"]} <= set((site.folder / "asked").read_text().splitlines())
