"""Effects to interrupt, and what must be so once a supervisor has started again."""

from dataclasses import dataclass

from tests.support.records import APPEND, chain, files, sql, tasks
from tests.support.site import file, python

BEFORE = {"a.txt": "old", "gone.txt": "doomed"}
CHANGES = f"import os; {APPEND}; open('a.txt', 'w').write('new'); os.remove('gone.txt')"
_CHANGED = {"a.txt": "new", "runs": "x"}
_MUTATION_ENDINGS = {None, "awaiting_approval", "failed", "verified_success"}


@dataclass(frozen=True)
class Scenario:
    operation: dict
    # The request to an executor that runs the effect.
    order: str
    after: dict
    # The states in which a restart can find the task; None if it was never recorded.
    endings: set
    executes: int = 1

    def prepare(self, site):
        for path, content in BEFORE.items():
            site.put(path, content)
        return []


SCENARIOS = {
    "write": Scenario(
        file("write", "a.txt", content="new"), "write", BEFORE | {"a.txt": "new"}, _MUTATION_ENDINGS
    ),
    "move": Scenario(
        file("move", "a.txt", destination="sub/b.txt"),
        "move",
        {"sub/b.txt": "old", "gone.txt": "doomed"},
        _MUTATION_ENDINGS,
    ),
    "command": Scenario(python(CHANGES), "run", _CHANGED, _MUTATION_ENDINGS),
    "held": Scenario(
        python(f"{CHANGES}; open('.envrc', 'a').write('x')"),
        "run",
        _CHANGED | {".envrc": "x"},
        _MUTATION_ENDINGS | {"held"},
        executes=2,
    ),
    "read": Scenario(file("read", "a.txt"), "read", BEFORE, {None, "planned", "verified_success"}),
}


def check_settled(supervisors, site, scenario, earlier):
    """Restarts, executes the task again whatever its state, and returns the state that it was found in."""
    where = [supervisor.signalled_at for supervisor in earlier]
    restarted = supervisors.run(site)
    assert not restarted.notes("refused"), where
    if not tasks(site):
        assert files(site) == BEFORE, where
        return None
    [found] = tasks(site)
    _check_record(site, scenario, found, where)

    held = found["status"] == "awaiting_approval" and "hold" in found
    pending = found["status"] in ("planned", "awaiting_approval")
    if found.get("approval"):
        found["approval"]["phrase"] = f"APPROVE {found['approval']['actionDigest'][:12]}"
    again = supervisors.run(site, task=found, executes=1 if held else scenario.executes)
    [task] = tasks(site)
    codes = [refusal["code"] for refusal in again.notes("refused")]
    assert codes == ([] if pending else [f"task_not_executable:{found['status']}"]), where
    assert task["status"] == ("verified_success" if pending else found["status"]), where
    _check_record(site, scenario, task, where)

    runs = sum(supervisor.notes("sent").count(scenario.order) for supervisor in (*earlier, restarted, again))
    assert runs <= (2 if scenario.order == "read" else 1), where
    assert runs or task["status"] == "failed", where
    return "held" if held else found["status"]


def _check_record(site, scenario, task, where):
    verified = task["status"] == "verified_success"
    # Whole listings, so that a half-applied set or a stray draft shows.
    assert files(site) == (scenario.after if verified else BEFORE), (where, task)
    receipts = chain(site, "receipt")
    ended = task["status"] not in ("planned", "awaiting_approval")
    assert [receipt["status"] for receipt in receipts] == [task["status"]] * ended, where
    assert [receipt["receiptId"] for receipt in receipts] == task["receiptIds"], where
    assert not sql(site, "SELECT * FROM leases"), where
    assert not list((site.home / "run").iterdir()), where
    if task["status"] == "failed":
        assert receipts[0]["changes"] == [], where
        assert not sql(site, "SELECT task_id FROM change_sets UNION SELECT task_id FROM change_chunks"), where
