"""A look at the runs of workflows, without their nodes. Like `overview`, it needs no keys."""

from collections.abc import Collection

from melra.contract.canonical import JsonObject
from melra.store.overview import Overview
from melra.store.sharing import site_and_path

_COLUMNS = {
    "id": "id",
    "workspace": "workspace",
    "owner": "owner",
    "definitionId": "definition_id",
    "definitionVersion": "definition_version",
    "status": "status",
    "stateVersion": "state_version",
    "createdAt": "created_at",
    "updatedAt": "updated_at",
}


def _run(values: list[object]) -> JsonObject:
    run = dict(zip(_COLUMNS, values, strict=True))
    site, run["workspace"] = site_and_path(str(run["workspace"]))
    return run | ({"site": site} if site else {})


class RunOverview:
    def __init__(self, overview: Overview) -> None:
        self._rows = overview.rows
        self._filters = overview.filters

    def _select(self, clauses: str, *parameters: object) -> list[tuple[int, JsonObject]]:
        sql = f"SELECT rowid, {', '.join(_COLUMNS.values())} FROM workflow_runs {clauses}"
        rows = self._rows(sql, *parameters)
        return [(int(str(place)), _run(values)) for place, *values in rows]

    def counts(self) -> dict[str, int]:
        rows = self._rows("SELECT status, count(*) FROM workflow_runs GROUP BY status")
        return {str(status): int(str(count)) for status, count in rows}

    def last_activity(self) -> str | None:
        return next(
            (str(at) for (at,) in self._rows("SELECT max(updated_at) FROM workflow_runs") if at), None
        )

    def latest(self, limit: int, status: str | None, workspace: str | None) -> list[JsonObject]:
        """Newest first."""
        wanted = self._filters(status, workspace)
        where = " AND ".join(f"{name} = ?" for name in wanted) or "true"
        return [
            run
            for _, run in self._select(f"WHERE {where} ORDER BY rowid DESC LIMIT ?", *wanted.values(), limit)
        ]

    def end(self) -> int:
        """A place after every run that there is now."""
        return next((place for place, _ in self._select("ORDER BY rowid DESC LIMIT 1")), 0)

    def after(self, place: int) -> list[tuple[int, JsonObject]]:
        return self._select("WHERE rowid > ? ORDER BY rowid LIMIT 1000", place)

    def statuses_in(self, statuses: Collection[str]) -> dict[str, str]:
        sql = f"SELECT id, status FROM workflow_runs WHERE status IN ({', '.join('?' * len(statuses))})"
        return {str(run_id): str(status) for run_id, status in self._rows(sql, *statuses)}

    def find(self, run_id: str) -> JsonObject | None:
        return next((run for _, run in self._select("WHERE id = ?", run_id)), None)
