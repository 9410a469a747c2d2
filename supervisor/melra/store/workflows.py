"""Workflows: their definitions, runs, nodes, events and steps. All but names and statuses is sealed."""

import hmac
import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, get_args

from melra.contract.request import Principal
from melra.contract.states import Status
from melra.contract.task import Boundary
from melra.contract.wire import Record
from melra.contract.workflow import Definition
from melra.contract.workflow_run import (
    FINISHED,
    HALTED,
    NodeState,
    RunStatus,
    WorkflowEvent,
    WorkflowRun,
    halted,
)
from melra.store.database import Connection, damaged, forged
from melra.store.holder import Holder
from melra.store.sealing import Sealer
from melra.store.sharing import Sharing, place, site_and_path

# Its parameters are a workspace and an owner. Either may be null, for all.
_WHOSE = "workspace = coalesce(?, workspace) AND owner = coalesce(?, owner)"
_STEP = "node_id, branch, position, attempt, task_id"
_MOVING = ("planned", "running")
_WAITING = ("awaiting_approval", "awaiting_input", "recovery_required")
_OPEN = tuple(status for status in get_args(RunStatus) if status not in FINISHED)
NO_OPEN_RUN_NEEDS_TASK = (
    "NOT EXISTS (SELECT 1 FROM workflow_steps JOIN workflow_runs ON workflow_runs.id = run_id"
    f" WHERE task_id = tasks.id AND workflow_runs.status NOT IN {FINISHED})"
)


class Step(NamedTuple):
    node_id: str
    branch: int
    position: int
    attempt: int
    task_id: str


class OpenRun(NamedTuple):
    id: str
    owner: str
    status: str
    has_lease: bool
    # Changes when the run does, or anything that it may be waiting for.
    mark: int

    @property
    def waits(self) -> bool:
        return self.status in _WAITING


class Origin(Record):
    """What of a run's planner holds for all its steps, whoever advances it."""

    # An OAuth client, which heads the identity of each.
    client: Principal | None = None
    boundary: Boundary = "none"
    # The digest of a lane's limits.
    lane: str | None = None
    is_unhinged: bool = False
    # The policy's file, and whether it was MELRA_POLICY that chose it.
    policy_path: str | None = None
    policy_is_named: bool = False
    # In a fleet. Another host's policy is another file, so there it is the content that must be the same.
    host: str | None = None
    policy_digest: str | None = None


class Head(Record):
    """A run without its nodes."""

    run: WorkflowRun
    origin: Origin


class WorkflowRows:
    def __init__(self, connection: Connection, sealer: Sealer, holder: Holder, sharing: Sharing) -> None:
        self._sql = connection.execute
        self._sealer = sealer
        self._holder = holder
        self._sharing = sharing
        # Nothing else says which task is which step, so in a fleet each row is vouched for.
        self._step = f"{_STEP}, mac" if sharing.site else _STEP

    def definition(self, run: WorkflowRun) -> Definition | None:
        row = self._sql(
            "SELECT sealed_definition FROM workflow_definitions"
            " WHERE workspace = ? AND owner = ? AND id = ? AND version = ?",
            _definition_key(run),
        ).fetchone()
        return row and Definition.model_validate_json(
            self._sealer.unseal(row[0], definition_context(*_definition_key(run)))
        )

    def add_definition(self, run: WorkflowRun, definition: Definition) -> None:
        # Nulls are kept, and defaults left out: a request means what it would if it were sent alone.
        text = definition.model_dump_json(by_alias=True, exclude_unset=True)
        self._sql(
            "INSERT INTO workflow_definitions (workspace, owner, id, version, sealed_definition)"
            " VALUES (?, ?, ?, ?, ?)",
            (
                *_definition_key(run),
                self._sealer.seal(text.encode(), definition_context(*_definition_key(run))),
            ),
        )

    def put_head(self, head: Head) -> None:
        run = head.run
        self._sql(
            "INSERT INTO workflow_runs (id, workspace, owner, definition_id, definition_version, status,"
            " state_version, created_at, updated_at, touched_by, sealed_run)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET"
            " status = excluded.status, state_version = excluded.state_version,"
            " updated_at = excluded.updated_at, touched_by = excluded.touched_by,"
            " sealed_run = excluded.sealed_run",
            (
                *(run.id, *_definition_key(run), run.status, run.state_version),
                *(run.created_at, run.updated_at, self._process, self._seal(head, head_context(run.id))),
            ),
        )

    def head(self, run_id: str) -> Head | None:
        row = self._sql("SELECT sealed_run FROM workflow_runs WHERE id = ?", (run_id,)).fetchone()
        return row and Head.model_validate_json(self._sealer.unseal(row[0], head_context(run_id)))

    def version(self, run_id: str) -> int | None:
        row = self._sql("SELECT state_version FROM workflow_runs WHERE id = ?", (run_id,)).fetchone()
        return None if row is None else int(row[0])

    def was_touched_elsewhere(self, run_id: str) -> bool:
        sql = "SELECT 1 FROM workflow_runs WHERE id = ? AND touched_by <> ?"
        return self._sql(sql, (run_id, self._process)).fetchone() is not None

    def latest(self, workspace: str | None, owner: str | None, limit: int, prefix: str = "") -> list[str]:
        sql = f"SELECT id FROM workflow_runs WHERE {_WHOSE} AND substr(id, 1, CAST(? AS INTEGER)) = ?"
        sql += " ORDER BY created_at DESC, id LIMIT ?"
        return [row[0] for row in self._sql(sql, (self._here(workspace), owner, len(prefix), prefix, limit))]

    def ids_in(self, status: str) -> list[str]:
        sql = "SELECT id FROM workflow_runs WHERE status = ? ORDER BY updated_at, id"
        return [row[0] for row in self._sql(sql, (status,))]

    def counts(self, workspace: str | None, owner: str | None) -> dict[str, int]:
        sql = f"SELECT status, count(*) FROM workflow_runs WHERE {_WHOSE} GROUP BY status"
        return {row[0]: row[1] for row in self._sql(sql, (self._here(workspace), owner))}

    def add_nodes(self, run: WorkflowRun, names: Collection[str]) -> None:
        for position, name in enumerate(names):
            self._sql(
                "INSERT INTO workflow_nodes (run_id, id, workspace, owner, position, sequence, sealed_state)"
                " VALUES (?, ?, ?, ?, ?, 0, ?)",
                (
                    run.id,
                    name,
                    place(run.site, run.workspace),
                    run.owner,
                    position,
                    self._seal_node(run.id, name, NodeState()),
                ),
            )

    def set_node(self, run_id: str, name: str, state: NodeState, sequence: int) -> None:
        self._sql(
            "UPDATE workflow_nodes SET sealed_state = ?, sequence = ? WHERE run_id = ? AND id = ?",
            (self._seal_node(run_id, name, state), sequence, run_id, name),
        )

    def nodes(self, run_id: str) -> list[tuple[str, NodeState, int]]:
        """Each with the event that last changed it, in the definition's order."""
        sql = "SELECT id, sealed_state, sequence FROM workflow_nodes WHERE run_id = ? ORDER BY position"
        return [
            (
                name,
                NodeState.model_validate_json(self._sealer.unseal(sealed, node_context(run_id, name))),
                sequence,
            )
            for name, sealed, sequence in self._sql(sql, (run_id,))
        ]

    def input(self, run_id: str, name: str) -> str | None:
        sql = (
            "SELECT sealed_input FROM workflow_nodes WHERE run_id = ? AND id = ? AND sealed_input IS NOT NULL"
        )
        row = self._sql(sql, (run_id, name)).fetchone()
        return None if row is None else self._sealer.unseal(row[0], input_context(run_id, name)).decode()

    def set_input(self, run_id: str, name: str, value: str) -> None:
        self._sql(
            "UPDATE workflow_nodes SET sealed_input = ? WHERE run_id = ? AND id = ?",
            (self._sealer.seal(value.encode(), input_context(run_id, name)), run_id, name),
        )

    def append(self, run: WorkflowRun, event: WorkflowEvent) -> None:
        sealed = self._seal(event, event_context(run.id, event.sequence))
        self._sql(
            "INSERT INTO workflow_events (run_id, sequence, workspace, owner, sealed_event)"
            " VALUES (?, ?, ?, ?, ?)",
            (run.id, event.sequence, place(run.site, run.workspace), run.owner, sealed),
        )

    def events(self, run_id: str, after: int, through: int) -> list[WorkflowEvent]:
        rows = self._sql(
            "SELECT sequence, sealed_event FROM workflow_events"
            " WHERE run_id = ? AND sequence > ? AND sequence <= ? ORDER BY sequence",
            (run_id, min(after, through), through),
        )
        events = [
            WorkflowEvent.model_validate_json(self._sealer.unseal(sealed, event_context(run_id, sequence)))
            for sequence, sealed in rows
        ]
        if len(events) < through - after:
            raise damaged("workflow")
        return events

    def add_step(self, run: WorkflowRun, step: Step) -> None:
        mac = step_mac(self._sharing, run.id, step)
        row = (run.id, place(run.site, run.workspace), run.owner, *step, *([mac] if mac else []))
        columns = f"run_id, workspace, owner, {self._step}"
        self._sql(f"INSERT INTO workflow_steps ({columns}) VALUES ({', '.join('?' * len(row))})", row)

    def _checked(self, run_id: str, row: Sequence[Any]) -> Step:
        step = Step(*row[:5])
        mac = step_mac(self._sharing, run_id, step)
        if mac and not hmac.compare_digest(mac.encode(), row[5].encode()):
            raise forged(f"step of workflow {run_id}")
        return step

    def last_step(self, run_id: str, node_id: str, branch: int) -> Step | None:
        row = self._sql(
            f"SELECT {self._step} FROM workflow_steps WHERE run_id = ? AND node_id = ? AND branch = ?"
            " ORDER BY position DESC, attempt DESC LIMIT 1",
            (run_id, node_id, branch),
        ).fetchone()
        return None if row is None else self._checked(run_id, row)

    def steps(self, run_id: str, node_id: str) -> list[Step]:
        sql = f"SELECT {self._step} FROM workflow_steps WHERE run_id = ? AND node_id = ?"
        return [
            self._checked(run_id, row)
            for row in self._sql(f"{sql} ORDER BY branch, position, attempt", (run_id, node_id))
        ]

    def task_ids(self, run_id: str, statuses: Collection[Status]) -> list[tuple[str, str]]:
        """The run's tasks that have one of these statuses, each with its node."""
        rows = self._sql(
            "SELECT task_id, node_id FROM workflow_steps JOIN tasks ON tasks.id = task_id"
            f" WHERE run_id = ? AND status IN ({', '.join('?' * len(statuses))})",
            (run_id, *map(str, statuses)),
        )
        return [(task_id, node_id) for task_id, node_id in rows]

    def is_step(self, task_id: str) -> bool:
        return self._sql("SELECT 1 FROM workflow_steps WHERE task_id = ?", (task_id,)).fetchone() is not None

    def place_of(self, task_id: str) -> tuple[str, str] | None:
        """The run and the node of which the task is a step."""
        row = self._sql("SELECT run_id, node_id FROM workflow_steps WHERE task_id = ?", (task_id,)).fetchone()
        return row and (row[0], row[1])

    def open_versions(self, workspace: str) -> list[tuple[str, int]]:
        """Each unfinished run with its version, which is all that can change without a run being added."""
        sql = f"SELECT id, state_version FROM workflow_runs WHERE status IN {_OPEN} AND workspace = ?"
        return sorted((row[0], row[1]) for row in self._sql(sql, (self._here(workspace),)))

    def last_planned_at(self, workspace: str) -> str | None:
        sql = "SELECT max(created_at) FROM workflow_runs WHERE workspace = ?"
        return next((str(row[0]) for row in self._sql(sql, (self._here(workspace),)) if row[0]), None)

    def require_not_halted(self, task_id: str) -> None:
        """Raises if the task has a run that is paused or suspended."""
        sql = "SELECT status FROM workflow_steps JOIN workflow_runs ON id = run_id"
        found = self._sql(f"{sql} WHERE task_id = ? AND status IN {HALTED}", (task_id,))

        def check() -> None:
            if row := found.fetchone():
                raise halted(row[0])

        self._sharing.demand(check)

    def finished_before(self, moment: str) -> list[str]:
        """At this site."""
        sql = f"SELECT id, workspace FROM workflow_runs WHERE status IN {FINISHED} AND updated_at < ?"
        rows = self._sql(sql, (moment,))
        return [run_id for run_id, spelt in rows if site_and_path(spelt)[0] == self._sharing.site]

    def forget(self, run_id: str) -> None:
        """With its definition, if no other run has that."""
        for table in ("workflow_steps", "workflow_events", "workflow_nodes"):
            self._sql(f"DELETE FROM {table} WHERE run_id = ?", (run_id,))
        sql = "DELETE FROM workflow_runs WHERE id = ?"
        sql += " RETURNING workspace, owner, definition_id, definition_version"
        for key in list(self._sql(sql, (run_id,))):
            self._sql(
                "DELETE FROM workflow_definitions WHERE workspace = ? AND owner = ? AND id = ?"
                " AND version = ? AND NOT EXISTS (SELECT 1 FROM workflow_runs"
                " WHERE workspace = ? AND owner = ? AND definition_id = ? AND definition_version = ?)",
                (*key, *key),
            )

    def open_runs(self, workspace: str) -> list[OpenRun]:
        """The workspace's runs that are neither finished nor halted. Oldest first."""
        its_steps = "FROM workflow_steps JOIN {} WHERE run_id = runs.id"
        tasks = its_steps.format("tasks ON tasks.id = task_id")
        decisions = its_steps.format("chain_entries USING (task_id)") + " AND type = 'decision'"
        rows = self._sql(
            "SELECT id, runs.owner, status, resource IS NOT NULL, state_version"
            f" + CASE WHEN status IN {_MOVING} THEN 0 ELSE (SELECT coalesce(sum(revision + 1), 0) {tasks})"
            f" + (SELECT count(*) {decisions}) + (SELECT count(*) FROM standing_approvals) END"
            " FROM workflow_runs AS runs LEFT JOIN leases ON resource = 'workflow:' || id"
            f" WHERE runs.workspace = ? AND status IN {(*_MOVING, *_WAITING)} ORDER BY created_at, id",
            (self._here(workspace),),
        )
        return [OpenRun(*row) for row in rows]

    def _here(self, workspace: str | None) -> str | None:
        return workspace and place(self._sharing.site, workspace)

    @property
    def _process(self) -> str:
        return " ".join(map(str, self._holder))

    def _seal(self, record: Record, context: str) -> bytes:
        return self._sealer.seal(record.to_text().encode(), context)

    def _seal_node(self, run_id: str, name: str, state: NodeState) -> bytes:
        return self._seal(state, node_context(run_id, name))


def _definition_key(run: WorkflowRun) -> tuple[str, str, str, int]:
    return place(run.site, run.workspace), run.owner, run.definition_id, run.definition_version


def step_mac(sharing: Sharing, run_id: str, step: Step) -> str | None:
    return sharing.site and sharing.mac(f"step of workflow {run_id}\n{json.dumps(step)}")


def definition_context(workspace: str, owner: str, name: str, version: int) -> str:
    return f"definition {name} {version} of {owner} in {workspace}"


def head_context(run_id: str) -> str:
    return f"workflow {run_id}"


def node_context(run_id: str, name: str) -> str:
    return f"node {name} of workflow {run_id}"


def input_context(run_id: str, name: str) -> str:
    return f"input {name} of workflow {run_id}"


def event_context(run_id: str, sequence: int) -> str:
    return f"event {sequence} of workflow {run_id}"
