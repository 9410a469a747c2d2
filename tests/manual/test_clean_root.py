"""What `scripts/clean-root` refuses. A whole run needs a mirror, and so is not among the tests."""

import subprocess

import pytest

from tests.support.installing import CHECKOUT


def clean_root(folder, *arguments):
    argv = [CHECKOUT / "scripts/clean-root", *arguments]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("arguments", [[], [""], ["--quick"]])
def test_it_needs_a_folder(tmp_path, arguments):
    done = clean_root(tmp_path, *arguments)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert done.stderr.startswith("Usage: ")


def test_it_takes_only_a_new_folder_an_empty_one_or_its_own(tmp_path):
    for folder in ("empty", "own", "yours"):
        (tmp_path / folder).mkdir()
    for file in ("own/.melra-clean-root", "yours/.notes", "file"):
        (tmp_path / file).touch()
    for name in ("yours", "file"):
        done = clean_root(tmp_path, name)
        assert done.returncode == 1
        assert "Name a new folder" in done.stderr
    assert [each.name for each in (tmp_path / "yours").iterdir()] == [".notes"]

    guard = 'source "$0/common.sh"; source "$0/clean_root.sh"; require_root_or_nothing_in "$1"'
    for name in ("new", "empty", "own"):
        subprocess.run(["bash", "-ec", guard, CHECKOUT / "scripts/lib", tmp_path / name], check=True)
