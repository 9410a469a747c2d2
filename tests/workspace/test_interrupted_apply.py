"""The real applier, in its sandbox, is killed before each of its steps in turn."""

import itertools
import select
import signal
from pathlib import Path

import pytest
import trio

from melra.contract.times import stamp
from melra.sandbox import bubblewrap, pool
from melra.sandbox.process import Sandbox
from melra.workspace import landing
from tests.support.site import file
from tests.support.trees import error_of, script, sh, snapshot

START = """
mkdir -p gone/deep to_file kept from/sub
for name in edit mode remove to_folder twin gone/deep/f to_file/f kept/f from/sub/f
do echo $name > $name; done
cp twin same; ln twin hard; ln -s edit link; find . -exec touch -h -d @1000 {} +
"""
EVERY_KIND = """
echo new > edit; chmod 700 mode hard; rm -r remove gone to_file to_folder; echo new > to_file
mkdir -p to_folder new/deep; echo 1 > to_folder/f; echo 2 > new/deep/f; ln -sfT mode link
touch -h -d @2000 edit mode to_file to_folder/f new/deep/f link; chmod 750 kept new/deep
"""
CASES = {
    "command": (script(EVERY_KIND), {}),
    "command in place": (script("echo new > edit; touch -d @2000 edit"), {"inPlace": True}),
    "write": (file("write", "new/deep/f", content="new"), {}),
    "delete": (file("delete", "gone", recursive=True), {}),
    "move": (file("move", "from", destination="new/deep/to"), {}),
    "move onto a file": (file("move", "edit", destination="remove", overwrite=True), {}),
    "move onto a copy": (file("move", "twin", destination="same", overwrite=True), {}),
    "move onto a hard link": (file("move", "twin", destination="hard", overwrite=True), {}),
}


class Appliers:
    """Each applier that starts takes the next of `faults`, which may be a function that gives it."""

    def __init__(self):
        self.expect()

    def expect(self, *faults):
        self.faults, self.started = list(faults), 0

    def next_fault(self):
        self.started += 1
        fault = self.faults.pop(0) if self.faults else {}
        return fault() if callable(fault) else fault


@pytest.fixture
def appliers(monkeypatch):
    source = Path(__file__).with_name("applier_faults.py").read_text()
    python_arguments, frame, found = bubblewrap.python_arguments, landing.frame, Appliers()

    def with_faults(code_path, entry):
        *flags, start = python_arguments(code_path, entry)
        first = f"import sys; sys.path.insert(0, {code_path!r}); exec({source!r}, {{}}); "
        return [*flags, first + start if entry == "template" else start]

    def order(message, blob=b""):
        return frame(message | found.next_fault() if message["type"] == "apply" else message, blob)

    monkeypatch.setattr(bubblewrap, "python_arguments", with_faults)
    monkeypatch.setattr(landing, "frame", order)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
async def test_an_applier_killed_at_any_step_is_rolled_forward_to_the_same_tree(
    site, appliers, monkeypatch, name
):
    operation, always = CASES[name]
    roll_forward, begun = landing.roll_forward, []
    # As after a restart, which is stricter: every real state must show that the set is unfinished.
    monkeypatch.setattr(
        landing, "roll_forward", lambda pool, journalled, **_: roll_forward(pool, journalled, begun[-1])
    )

    async def outcome(agent, *faults):
        sh(site.workspace, f"find . -mindepth 1 -delete; {START}")
        appliers.expect(*(fault | always for fault in (*faults, {})))
        # Files are stamped from a clock that lags by up to a tick.
        begun.append(stamp())
        await trio.sleep(0.02)
        await agent.ok(operation)
        return snapshot(site.workspace, times=name != "write")

    async with site.kernel(warm=True) as agent:
        expected = await outcome(agent)
        for step in itertools.count():
            # The applier that recovers is killed too, if it has that many steps.
            assert await outcome(agent, {"dieAtStep": step}, {"dieAtStep": step // 2}) == expected, step
            if appliers.started == 1:
                break
    assert step >= 3


async def test_an_apply_that_can_never_finish_is_called_unknown(site, appliers):
    appliers.expect(*[{"dieAtStep": 0}] * 20)
    async with site.kernel() as agent:
        done = await agent.do(file("write", "a", content="A"))
    assert error_of(done, "recovery_required") == "interrupted_mutation_requires_reconciliation"


async def test_several_appliers_killed_in_a_row_leave_nothing_half_applied(site, appliers):
    appliers.expect(*[{"dieAtStep": 2}] * 6)
    async with site.kernel(warm=True) as agent:
        await agent.ok(file("write", "a", content="A"))
    assert (appliers.started, [path.name for path in site.workspace.iterdir()]) == (7, ["a"])


@pytest.mark.parametrize(("asks", "expected"), [(True, "verified_success"), (False, "recovery_required")])
async def test_tries_are_not_spent_on_a_killed_sandbox_that_still_looks_alive(
    site, appliers, monkeypatch, asks, expected
):
    # A namespace's first process is seen to exit only after all the others, which on a busy machine is late.
    monkeypatch.setattr(Sandbox, "alive", property(lambda self: not self._killed))

    async def believed(standing):
        standing.is_in_doubt = False
        return True

    if not asks:
        monkeypatch.setattr(pool._Standing, "still_forks", believed)

    def kill_the_writer():
        first = agent.kernel.surroundings.pool._standing["writer"].sandbox._inner_pidfd
        signal.pidfd_send_signal(first, signal.SIGKILL)
        select.select([first], [], [])
        return {}

    appliers.expect(kill_the_writer)
    async with site.kernel(warm=True) as agent:
        done = await agent.do(file("write", "a", content="A"))
    assert done["task"]["status"] == expected


async def test_rolling_forward_does_not_overwrite_an_edit_made_since_the_kill(site, appliers):
    target = site.put("a", "old")

    def edit():
        target.write_text("theirs")
        return {}

    appliers.expect({"dieAtStep": 2}, edit)
    async with site.kernel() as agent:
        done = await agent.do(file("write", "a", content="ours"))
    assert done["task"]["status"] == "recovery_required"
    assert ([path.name for path in site.workspace.iterdir()], target.read_text()) == (["a"], "theirs")


@pytest.mark.parametrize(
    ("text", "edited"),
    [("echo ours > a", "a"), ("echo ours > n", "n"), ("mkdir n", "n"), ("rm -r d", "d/new")],
)
async def test_an_edit_made_while_the_applier_writes_its_drafts_is_a_conflict(site, appliers, text, edited):
    sh(site.workspace, "mkdir d; touch a d/f")
    appliers.expect({"edit": edited})
    async with site.kernel() as agent:
        assert error_of(await agent.do(script(f"{text}; touch bystander"))) == "change_set_conflict"
    assert set(snapshot(site.workspace)) == {"a", "d", "d/f", edited}
    assert (site.workspace / edited).read_text() == "theirs"
