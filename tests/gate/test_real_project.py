"""A project from PyPI gets its gate from `melra gate init`."""

import subprocess

import pytest

from tests.gate.test_init import initialised, passes_then_fails
from tests.support.gates import Project
from tests.support.installing import downloaded

SOURCE = "src/cachetools/__init__.py"


@pytest.mark.slow
def test_a_good_change_passes_and_a_broken_one_fails(tmp_path):
    project, sdist = Project(tmp_path), downloaded("sdist/cachetools-5.5.2.tar.gz")
    subprocess.run(
        ["tar", "xf", sdist, "--strip-components=1", "--no-same-owner"], cwd=project.workspace, check=True
    )
    initialised(project)

    source = (project.workspace / SOURCE).read_text()
    broken = passes_then_fails(project, {SOURCE: source.replace("> maxsize:", "> maxsize + 1:")})

    assert "Ran 216 tests" in broken.log
    assert "FAILED (failures=" in broken.log
