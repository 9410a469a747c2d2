"""Enforced mode refuses a workspace from which what it obeys could be changed."""

import os
import subprocess
from pathlib import Path

import pytest

import melra
from melra.kernel.settings import load_settings
from tests.approvals.helpers import enforce
from tests.support.records import refused
from tests.support.sandboxes import on_altered_host
from tests.support.site import MELRA

pytestmark = pytest.mark.sqlite


def use_home(site, folder, _):
    site.extra_environment["MELRA_HOME"] = str(folder / "new-home")


def use_policy(site, folder, _):
    (file := folder / "asset").write_text("{}")
    site.extra_environment["MELRA_POLICY"] = str(file)


def use_credential(site, folder, _):
    (file := folder / "asset").touch(0o600)
    credential = {"source": {"file": str(file)}, "inject": {"header": "X-Key"}, "hosts": ["api.localhost"]}
    site.set_policy(credentials={"key": credential})


def use_code(site, folder, monkeypatch):
    (folder / "asset").touch()
    monkeypatch.syspath_prepend(folder)
    site.extra_environment["PYTHONPATH"] = str(folder)


KINDS = {use_home: "data", use_policy: "policy", use_credential: "data", use_code: "code"}
FILES = [use_policy, use_credential, use_code]


def code_for(use):
    return f"enforced_mode_refuses_{KINDS[use]}_inside_workspace"


@pytest.fixture
def outside(site):
    enforce(site)
    (folder := site.folder / "outside").mkdir()
    return folder


@pytest.mark.parametrize("use", KINDS)
def test_in_the_workspace_or_through_a_link_in_it(site, outside, monkeypatch, use):
    use(site, outside, monkeypatch)
    assert load_settings(site.environment).mode == "enforced"

    (site.workspace / "out").symlink_to(outside)
    (site.folder / "in").symlink_to(site.workspace)
    for folder in (site.workspace / "out", site.folder / "in", site.workspace):
        with monkeypatch.context() as patch:
            use(site, folder, patch)
            exposed_in_any_mode = use is use_credential and folder.name != "out"
            with refused("credential_file_exposed:key" if exposed_in_any_mode else code_for(use)):
                load_settings(site.environment)


@pytest.mark.parametrize("use", KINDS)
def test_by_a_mount(site, outside, monkeypatch, use):
    def serve(*mounts):
        argv = on_altered_host(mounts, MELRA, "serve")
        return subprocess.run(argv, env=site.environment, input="", capture_output=True, text=True)

    use(site, outside, monkeypatch)
    (inside := site.workspace / "inside").mkdir()
    assert code_for(use) in serve("--bind", outside, inside).stderr
    if use is use_home:
        assert code_for(use) in serve("--bind", inside, outside).stderr
        assert [*inside.iterdir(), *outside.iterdir()] == []
        control = serve("--bind", site.user_home, inside)
        assert control.returncode == 0, control.stderr
    assert not site.home.exists()


@pytest.mark.parametrize("use", FILES)
async def test_by_a_hard_link(site, outside, monkeypatch, use):
    use(site, outside, monkeypatch)
    os.link(outside / "asset", site.user_home / "harmless")
    (site.workspace / "deep").mkdir()
    os.link(outside / "asset", link := site.workspace / "deep/link")
    with refused(code_for(use)):
        async with site.kernel():
            pass
    assert not site.home.exists()
    link.unlink()
    async with site.kernel():
        pass


@pytest.mark.parametrize(
    "workspace", [Path(melra.__file__).parents[1], Path(melra.__file__).parent / "kernel"]
)
def test_melras_own_source_is_no_workspace(site, workspace):
    assert load_settings(site.environment, workspace=str(workspace)).workspace == workspace
    with refused("enforced_mode_refuses_code_inside_workspace"):
        load_settings(site.environment, workspace=str(workspace), mode="enforced")
