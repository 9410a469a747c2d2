"""`melra demo`"""

import pytest

from tests.support.commands import error_code


@pytest.mark.slow
def test_the_demo_holds_whatever_the_users_settings_and_leaves_nothing_behind(site):
    scratch = site.folder / "scratch"
    scratch.mkdir()
    site.extra_environment |= {"TMPDIR": str(scratch), "MELRA_UNHINGED": "1"}
    done = site.cli("demo")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.endswith("All four held.\n")
    assert not site.home.exists()
    assert [*scratch.iterdir(), *site.workspace.iterdir(), *site.user_home.iterdir()] == []


def test_the_demo_fails_with_the_cause_when_there_is_no_sandbox(site):
    site.extra_environment["PATH"] = str(site.user_home)
    done = site.cli("demo")
    assert error_code(done) == "bwrap_not_found"
    assert "All four held" not in done.stdout
