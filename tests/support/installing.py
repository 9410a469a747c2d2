"""Install this checkout as a user would, from what `scripts/setup --tests` has downloaded."""

import os
import shutil
import subprocess
from pathlib import Path

from melra.sandbox.runtime import interpreter
from tests.support.site import SYSTEM_PATH

CHECKOUT = Path(__file__).parents[2]
_SOURCES = ("supervisor", "executors", "sandbox-profiles")
_FILES = ("pyproject.toml", "README.md", "LICENSE", ".gitignore")


def downloaded(name):
    path = CHECKOUT / ".tools" / "downloads" / name
    assert path.exists(), f"{path} is missing: run `scripts/setup --tests`"
    return path


def run(folder, *argv):
    """With none of the user's settings, and no index for pip."""
    environment = {
        "PATH": f"{SYSTEM_PATH}:{os.environ['PATH']}",
        "HOME": str(folder),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": downloaded("wheels").as_uri(),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, umask=0o022)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repository_in(folder):
    """The working tree, uncommitted edits included, as a Git repository of its own."""
    repository = folder / "repository"
    for name in _SOURCES:
        shutil.copytree(CHECKOUT / name, repository / name)
    for name in _FILES:
        shutil.copy(CHECKOUT / name, repository)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(folder, *git, *arguments)
    return repository


def install(folder, source):
    """Returns the `melra` of a new virtual environment. The sources are gone by then."""
    repository = repository_in(folder)
    run(folder, interpreter(), "-m", "venv", "venv")
    pip = folder / "venv" / "bin" / "pip"
    if source == "wheel":
        run(folder, pip, "wheel", "--no-deps", "--wheel-dir", "dist", repository)
        [requirement] = (folder / "dist").iterdir()
    else:
        requirement = f"git+{repository.as_uri()}"
    # Compiling every dependency takes longer than compiling what is used.
    run(folder, pip, "install", "--no-compile", requirement)
    shutil.rmtree(repository)
    return pip.with_name("melra")
