"""The first page: what waits for a person, and how the work has gone."""

from datetime import timedelta

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.states import Status
from melra.contract.times import now, stamp
from melra.serve.console.listing import GROUPS, terms_of_group
from melra.serve.console.rows import row, rows
from melra.serve.console.runs import questions
from melra.serve.console.viewer import Viewer
from melra.store.store import Records
from melra.store.task_index import both, count
from melra.store.task_terms import hour_of, label

_HOURS = 24
_LISTED = 8
_MAX_WAITING = 100


def overview(records: Records, viewer: Viewer) -> JsonObject:
    index = records.tasks.index
    seen = index.among(viewer.terms)
    groups = {name: both(seen, index.having(*terms_of_group(name))) for name in GROUPS}
    activity = []
    for ago in reversed(range(_HOURS)):
        hour = hour_of(stamp(now() - timedelta(hours=ago)))
        then = index.having(label("hour", hour))
        counts = {name: count(both(then, matches)) for name, matches in groups.items()}
        activity.append({"hour": f"{hour}:00:00Z", "counts": counts})
    in_doubt = both(seen, index.having(label("status", Status.RECOVERY_REQUIRED.value)))
    asking = [task for task in reversed(records.tasks.challenged()) if viewer.sees(task)]
    waiting = [
        *rows(records, viewer, [task_id for _, task_id in index.newest(in_doubt, _MAX_WAITING)]),
        *(row(records, task) for task in asking[:_MAX_WAITING]),
    ]
    return {
        "counts": {name: count(matches) for name, matches in groups.items()},
        "activity": activity,
        "waiting": [each for each in waiting if "commands" in each],
        "questions": questions(records, viewer),
        "latest": rows(records, viewer, [task_id for _, task_id in index.newest(seen, _LISTED)]),
        "chain": _chain(records),
    }


def _chain(records: Records) -> JsonObject:
    try:
        return {"sequence": records.chain.head().sequence}
    except MelraError as error:
        return {"error": error.code, "detail": error.advice}
