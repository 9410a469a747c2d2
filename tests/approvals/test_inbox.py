"""`melra approve` with no task, on a real terminal."""

from tests.approvals.helpers import ALICE, BOB, HELD, office, printed, write
from tests.support.pause import eventually
from tests.support.records import chain
from tests.support.site import python
from tests.support.tmux import on_terminal


def question_on(terminal, task):
    """What is shown about a task, once an answer is wanted."""

    def asked():
        shown = terminal.transcript().partition(f"= Task {task.id[:8]} =")[2]
        return "[q]uit" in shown and shown

    return eventually(asked, terminal.transcript)


def decisions(site):
    return {entry["taskId"]: entry["decision"] for entry in chain(site, "decision")}


async def test_agents_take_turns_and_each_answer_counts(site):
    site.put("a.txt", "old\n")
    (elsewhere := site.folder / "elsewhere").mkdir()
    async with office(site) as here:
        first, second = await here.plan(write()), await here.plan(write("b.txt"))
        bobs = await here.plan(python("print('a b')", "", "x y"), BOB)
    site.extra_environment["MELRA_WORKSPACE"] = str(elsewhere)
    async with office(site) as there:
        far = await there.plan(write())
        listed = printed(site.cli("approve"))["tasks"]
        assert [task["id"] for task in listed] == [first.id, second.id, bobs.id, far.id]

        with on_terminal(site, "approve") as terminal:
            shown = question_on(terminal, first)
            assert "  | -old\n  | +new\n" in shown
            assert f"{ALICE.owner} (another user)" in shown
            assert "3 more waiting" in shown
            terminal.press("y", "Enter")
            assert """["python3", "-c", "print('a b')", "", "x y"]""" in question_on(terminal, bobs)
            terminal.press("n", "Enter")
            question_on(terminal, far)
            terminal.press("a", "Enter")
            question_on(terminal, second)
            terminal.press("s", "Enter")
            terminal.wait_for("Waiting for the next task")

            assert await there.is_covered(write(content="again"))
            late = await there.plan(write("late.txt"))
            question_on(terminal, late)
            terminal.press("q", "Enter")
            assert terminal.exit_code() == 0
    assert decisions(site) == {first.id: "approve", bobs.id: "deny", far.id: "approve"}


async def test_only_a_deliberate_answer_counts(site):
    def prompts():
        return terminal.transcript().count("[q]uit")

    async with office(site) as here:
        first, held = await here.plan(write()), (await here.do(python(HELD))).task
        with on_terminal(site, "approve") as terminal:
            question_on(terminal, first)
            terminal.press("y", "Enter", "y", "Enter", "y")
            assert "+{}" in question_on(terminal, held)
            for count, slip in enumerate((["Enter"], ["yy", "Enter"], ["a", "Enter"]), 3):
                terminal.press(*slip)
                eventually(lambda: prompts() == count, terminal.transcript)  # noqa: B023
            terminal.press("C-c")
            assert terminal.exit_code() == 130
        assert [task.id for task in await here.operator.inbox()] == [held.id]


async def test_an_agents_text_stays_text_and_a_stale_answer_decides_nothing(site):
    hostile = "\x1b]0;owned\x07\x1b[2J\u202e\rApprove?\nEffect: none"
    async with office(site) as here:
        task = await here.plan(write("a\u202etxt.sh", hostile), goal=hostile)
        with on_terminal(site, "approve") as terminal:
            shown = question_on(terminal, task)
            assert shown.count(r"\u001b]0;owned\u0007\u001b[2J\u202e\rApprove?") == 2
            assert "\u202e" not in shown
            assert shown.count("\nEffect:") == 1
            assert terminal.title() != "owned"

            await here.kernel.cancel(task.id, ALICE)
            terminal.press("y", "Enter")
            terminal.wait_for("task_not_awaiting_approval:cancelled")
            terminal.wait_for("Waiting for the next task")
            terminal.press("C-c")
            assert terminal.exit_code() == 130
    assert decisions(site) == {}
