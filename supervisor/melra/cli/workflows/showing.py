"""Print a run: for a person, its nodes and what to do next; for a program, JSON and an exit code."""

import shlex

from melra.cli import shell, tables
from melra.contract.canonical import JsonObject
from melra.contract.times import stamp
from melra.contract.workflow import Definition
from melra.contract.workflow_run import FINISHED, HALTED, NodeState, WorkflowRun
from melra.workflows.runs import Runs

_EXIT_CODES = {
    **dict.fromkeys(("failed", "cancelled", "recovery_required"), 2),
    "awaiting_approval": 3,
    "awaiting_input": 4,
}


async def report(runs: Runs, run: WorkflowRun, document: JsonObject | None = None) -> int:
    """Gives the exit code. A program gets `document`, if there is one, in place of the run."""
    if shell.for_a_person():
        _show(await runs.definition(run.id), run)
    else:
        shell.print_json(document or run.present(with_phrase=True))
    return _EXIT_CODES.get(run.status, 0)


def answer_command(run_id: str, node_id: str) -> str:
    return f"melra workflow answer {run_id[:8]} {node_id} VALUE"


def spelt_choices(choices: list[str] | None) -> str:
    """As they would be typed."""
    return ", ".join(map(shlex.quote, choices or ()))


def _show(definition: Definition, run: WorkflowRun) -> None:
    tables.print_fields(
        [
            ("Run", run.id),
            ("Workflow", f"{definition.name} ({run.definition_id}, version {run.definition_version})"),
            ("Status", run.status),
            ("Error", run.error),
            ("Site", run.site),
            ("Workspace", run.workspace),
            ("Planned", f"{tables.age(run.created_at)} by {run.owner}, in {run.mode} mode"),
            ("Changed", f"{tables.age(run.updated_at)} (event {run.state_version:,})"),
        ]
    )
    print()
    states = {node.id: run.nodes[node.id] for node in definition.nodes}
    rows = ([node.id, node.type, states[node.id].status, _note(states[node.id])] for node in definition.nodes)
    tables.print_table(["NODE", "KIND", "STATUS", "DETAIL"], rows, status=2)
    fields = [field for name, state in states.items() for field in _details(name, state)]
    fields.append(("Next", _next_steps(run)))
    if any(value for _, value in fields):
        print()
        tables.print_fields(fields)


def _note(state: NodeState) -> str:
    count = len(state.task_ids)
    parts = [
        count and f"task {state.task_ids[-1][:8]}" + f" and {count - 1:,} more" * (count > 1),
        state.iterations and f"round {state.iterations}",
        state.input and f"answer: {state.input}",
    ]
    return ", ".join(part for part in parts if part)


def _details(name: str, state: NodeState) -> list[tuple[str, object]]:
    """In full, since a table's last column is cut."""
    advice = [state.advice.cause, state.advice.fix] if state.advice else []
    return [
        ("Fault", state.error and [f"{name}: {state.error}", *advice]),
        ("Asks", _asks(state) and f"{name}: {state.prompt}"),
        ("Choices", _asks(state) and spelt_choices(state.choices)),
    ]


def _asks(state: NodeState) -> bool:
    """An answer that the operator has recorded waits in its node for the next advance."""
    return state.status == "awaiting_input" and state.input is None


def _next_steps(run: WorkflowRun) -> list[str]:
    short = run.id[:8]
    if run.status in FINISHED:
        return []
    if run.status in HALTED:
        return [f"melra workflow resume {short}"]
    if (run.error or "").startswith("workflow_compensation_incomplete"):
        return [f"undo the rest by hand, then `melra workflow cancel {short}`"]
    approve = "melra --mode enforced approve" if run.mode == "enforced" else "melra approve"
    steps = []
    for name, state in run.nodes.items():
        if state.status == "awaiting_approval":
            # One that has lapsed is put anew by the advance.
            steps += [
                f"{approve} {each.task_id[:8]}" for each in state.challenges if each.expires_at > stamp()
            ]
        elif _asks(state):
            steps.append(answer_command(run.id, name))
        elif state.status == "recovery_required":
            steps.append("melra tasks --status recovery_required, and `melra resolve` on each")
    return [*dict.fromkeys(steps), f"melra workflow advance {short}"]
