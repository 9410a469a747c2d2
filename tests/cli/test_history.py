"""`melra diff` and `melra undo`"""

import subprocess

import pytest
import trio

from tests.support.commands import error_code, printed
from tests.support.site import MELRA, file
from tests.support.tmux import on_terminal
from tests.support.trees import git, script, sh, snapshot

START = r"""
mkdir -p d/e; seq 40 > long; echo a > a; echo b > b; echo c > c; echo f > d/f; echo g > d/e/g; ln -s d link
printf 'x\r\ny\r\n' > crlf; printf end > open; printf 'caf\351\n' > latin; printf '\0' > binary
echo m > 'two words'; echo n > other; : > void
"""


@pytest.fixture(autouse=True)
def start(site):
    site.use_preset("coding")
    sh(site.workspace, START)
    return snapshot(site.workspace)


def done(site, *operations):
    """The id of the last. Held changes are approved."""

    async def run():
        async with site.kernel() as agent:
            for operation in operations:
                task = (await agent.do(operation))["task"]
                task = (await agent.execute(task))["task"] if "hold" in task else task
                assert task["status"] == "verified_success", task
            return task["id"]

    return trio.run(run)


def applied_by_git(site):
    copy = site.folder / "copy"
    copy.mkdir()
    sh(copy, START)
    with (site.folder / "patch").open("w+b") as patch:
        subprocess.run([MELRA, "diff", "--since", "1h"], env=site.environment, stdout=patch, check=True)
    result = git(copy, "apply", "../patch", check=False)
    assert result.returncode == 0, result.stderr.decode() + (site.folder / "patch").read_text()
    return snapshot(copy)


def test_git_applies_a_nights_diff_and_gets_the_same_tree(site):
    text = r"""
        sed -i '2d; 35s/.*/x/' long; sed -i s/y/z/ crlf; printf ' more' >> open; chmod 755 b; rm void
        mkdir -p n/m; echo é > 'n/m/é "x"'; : > n/empty; ln -sfn b link; rm c; ln -s a c; rm a; mkdir a
        echo x > a/x; echo x > .envrc"""
    moves = (
        file("move", "d", destination="moved"),
        file("move", "two words", destination="other", overwrite=True),
    )
    done(site, script(text), *moves, script("chmod 755 moved/f; mkdir -p d/e; : > d/e/g"))
    assert applied_by_git(site) == snapshot(site.workspace)


def test_what_git_could_not_apply_is_shown_as_comments(site, start):
    text = r"""printf '\351\n' >> latin; printf '\0\0' | tee binary > new; mkdir empty; echo A > a
        git init -q; git add a; git -c user.name=A -c user.email=a@example.org commit -qm a"""
    task_id = done(site, script(text))
    assert applied_by_git(site) == start | {"a": (start["a"][0], b"A\n")}
    shown = printed(site.cli("--json", "diff", task_id[:8]))
    assert shown["taskIds"] == [task_id]
    for line in ("+\\xe9", "diff --git a/empty b/empty", "+++ b/.git/HEAD", "Content not shown: nothing"):
        assert f"\n# {line}" in shown["diff"]


def test_a_diff_on_a_terminal_is_text_that_cannot_command_it(site):
    with on_terminal(site, "diff", done(site, file("write", "a", content="\x1b]2;owned\x07\n"))) as terminal:
        assert terminal.exit_code() == 0
        assert "-a\n+\\u001b]2;owned\\u0007\n" in terminal.transcript()
        assert terminal.title() != "owned"


@pytest.mark.slow
def test_arguments_that_name_no_changes_are_explained(site):
    done(site, file("write", "a", content="A"))
    assert error_code(site.cli("undo")) == error_code(site.cli("diff", "abcd", "--since", "1h")) == "usage"
    assert error_code(site.cli("undo", "--since", "yesterday")) == "time_invalid"
    empty = site.cli("diff", "--since", "2h", "--until", "1h")
    assert (empty.returncode, empty.stdout, str(site.workspace) in empty.stderr) == (0, "", True)


@pytest.mark.slow
def test_a_script_undoes_a_night_but_needs_yes_for_a_protected_path(site, start):
    done(site, script("rm -r d"), file("write", ".envrc", content="x"))
    assert printed(site.cli("undo", "--since", "8h"), 3)["task"]["hold"]["paths"] == [".envrc"]
    assert not (site.workspace / "d").exists()
    assert printed(site.cli("undo", "--since", "8h", "--yes"))["output"]["tasks"] == 2
    assert snapshot(site.workspace) == start


@pytest.mark.slow
def test_a_person_sees_the_paths_and_is_asked_once(site, start):
    task_id = done(site, script("rm b; echo x > new"))
    site.set_policy()
    for answer, code, ending in (("n", 1, "Nothing was undone."), ("y", 0, "Put back 2 paths.")):
        assert snapshot(site.workspace) != start
        with on_terminal(site, "undo", task_id[:8]) as terminal:
            terminal.wait_for("[y/N]")
            assert "  restore b\n  remove  new\n2 paths, from 1 task, in " in terminal.transcript()
            terminal.press(answer, "Enter")
            assert (terminal.exit_code(), ending in terminal.transcript()) == (code, True)
    assert snapshot(site.workspace) == start


@pytest.mark.slow
def test_agreeing_to_an_undo_does_not_approve_a_protected_change_unseen(site):
    site.put(".envrc", "run this\n")
    task_id = done(site, file("delete", ".envrc"))
    for answer, restored in (("n", False), ("y", True)):
        with on_terminal(site, "undo", task_id) as terminal:
            terminal.wait_for("Take these changes back?")
            terminal.press("y", "Enter")
            terminal.wait_for("Apply these changes?")
            assert "| +run this" in terminal.transcript()
            terminal.press(answer, "Enter")
            assert (terminal.exit_code() == 0, (site.workspace / ".envrc").exists()) == (restored, restored)


def test_git_applies_edits_far_apart_in_a_long_file(site):
    sh(site.workspace, "seq 3000 > big")
    patch = site.cli("diff", done(site, script("sed -i '10s/.*/x/; 2900s/.*/y/' big"))).stdout
    git(site.workspace, "apply", "-R", stdin=patch.encode())
    assert (site.workspace / "big").read_text().split() == [str(number) for number in range(1, 3001)]
