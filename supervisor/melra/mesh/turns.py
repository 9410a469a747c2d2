"""Follow an agent's turns by its hooks, and tie each to the handoff that began it.

A lane does this itself, so a handoff is taken and answered whether or not any bridge is running.
"""

import hashlib
from typing import Literal, NamedTuple

from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.mesh.book import Page
from melra.mesh.records import Activity, AgentLease, AgentStatus, Answer, Fingerprint, Handoff

Event = Literal["session", "prompt", "working", "blocked", "answered", "failed"]
# The events at which a turn begins or ends.
BOUNDARIES = ("prompt", "answered", "failed")
_STATUS: dict[Event, AgentStatus] = {
    "session": "idle",
    "prompt": "working",
    "working": "working",
    "blocked": "blocked",
    "answered": "done",
    "failed": "done",
}
_START_CHARS = 32


class Report(NamedTuple):
    event: Event
    # The prompt or the answer, whole. None if the hook has none.
    text: str | None = None


def lane_resource(lease_id: str) -> str:
    """The kernel's lease that a lane's process holds for as long as it lives."""
    return f"mesh-lane:{lease_id}"


def check_in(page: Page, lease_id: str) -> AgentLease:
    """A lease has one lane, once."""
    lease = page.find(AgentLease, lease_id)
    if lease is None or lease.state != "provisioning" or page.find(Activity, lease_id):
        raise MelraError(
            "lane_not_expected", f"No lease {lease_id} waits for its agent.", "Start agents through the mesh."
        )
    page.records.leases.acquire(lane_resource(lease_id), page.workspace, page.owner)
    page.put(Activity(lease_id=lease_id, terminal=lease.terminal, since=stamp()))
    return lease


def check_out(page: Page, lease_id: str, why: str) -> None:
    if activity := page.find(Activity, lease_id):
        page.put(activity.but(ended=why))
    page.records.leases.revoke(lane_resource(lease_id))


def record(page: Page, lease_id: str, report: Report) -> None:
    activity, status = page.find(Activity, lease_id), _STATUS[report.event]
    # A session also starts in mid-turn, after compaction.
    if activity is None or (report.event == "session" and activity.status != "unknown"):
        return
    receipt_id, is_a_boundary = activity.receipt_id, report.event in BOUNDARIES
    if is_a_boundary:
        _end_turn(page, activity, report)
    # Another hook can make a turn go on after its answer, so the handoff is kept until the next prompt.
    if report.event == "prompt":
        receipt_id = _begin_turn(page, lease_id, report.text or "")
    if is_a_boundary or status != activity.status:
        page.put(
            activity.but(status=status, serial=activity.serial + 1, since=stamp(), receipt_id=receipt_id)
        )


def _end_turn(page: Page, activity: Activity, report: Report) -> None:
    handoff = page.find(Handoff, activity.receipt_id or "")
    if handoff is None or handoff.state != "pending":
        return
    if report.event == "answered":
        text = _encodable(report.text or "")
        page.put(Answer(lease_id=activity.lease_id, receipt_id=handoff.receipt_id, text=text, source="hook"))
    elif not page.find(Answer, handoff.answer_key):
        # Whatever the agent says next may answer the new prompt.
        failure = "cursor_superseded" if report.event == "prompt" else "agent_failed"
        page.put(handoff.but(state="failed", failure=failure, updated_at=stamp()))


def _begin_turn(page: Page, lease_id: str, prompt: str) -> str | None:
    for handoff in page.live(Handoff):
        is_awaited = (handoff.target_lease_id, handoff.state) == (lease_id, "reserved")
        if is_awaited and _holds(prompt, handoff.fingerprint):
            return page.put(handoff.but(state="pending", updated_at=stamp())).receipt_id
    return None


def fingerprint(message: str) -> Fingerprint:
    bare = _bare(message)
    return Fingerprint(length=len(bare), start_sha256=_sha256(bare[:_START_CHARS]), sha256=_sha256(bare))


def _holds(prompt: str, wanted: Fingerprint) -> bool:
    """An agent may wrap what was pasted, and change its white space."""
    bare, start = _bare(prompt), min(wanted.length, _START_CHARS)
    return any(
        _sha256(bare[at : at + start]) == wanted.start_sha256
        and _sha256(bare[at : at + wanted.length]) == wanted.sha256
        for at in range(min(len(bare) - wanted.length + 1, 10_000))
    )


def _bare(text: str) -> str:
    return "".join(_encodable(text).split())


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
