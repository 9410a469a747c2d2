"""The scripts, on a machine that `scripts/setup --tests` has prepared."""

import os
import subprocess

import pytest

from tests.support.installing import CHECKOUT


def script(folder, name, *arguments):
    """Run from another folder, with downloads turned off."""
    environment = os.environ | {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(folder / "uv"), "PIP_NO_INDEX": "1"}
    argv = [CHECKOUT / "scripts" / name, *arguments]
    return subprocess.run(argv, cwd=folder, env=environment, input="", capture_output=True, text=True)


@pytest.mark.slow
def test_the_demo_script_passes(tmp_path):
    done = script(tmp_path, "demo")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("All four held.\n")


def test_setup_is_silent_when_nothing_is_missing(tmp_path):
    done = script(tmp_path, "setup", "--tests")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_setup_refuses_an_unknown_option(tmp_path):
    done = script(tmp_path, "setup", "--test")
    assert done.returncode == 2
    assert "Usage: scripts/setup" in done.stderr
