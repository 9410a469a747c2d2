"""`melra inspect`"""

import trio

from melra.cli import opening, shell, tables
from melra.contract.canonical import JsonObject
from melra.contract.subjects import subject
from melra.store.store import Records

_LISTED_CHANGES = 20


def inspect(task: str, /) -> None:
    """Show a task: the decision, what it could touch, what it changed, and the evidence.

    Parameters
    ----------
    task
        Its id, or the start of it.
    """
    document = trio.run(_inspect, task)
    if shell.for_a_person():
        _show(document["task"], (document["receipts"] or [{}])[-1])
    else:
        shell.print_json(document)


async def _inspect(id_prefix: str) -> JsonObject:
    async with opening.existing_store() as store:
        return await store.read(lambda records: task_document(records, id_prefix))


def task_document(records: Records, id_prefix: str) -> JsonObject:
    task = records.tasks.starting_with(id_prefix)
    certificate = records.tasks.certificate(task.id)
    shown = task.present(with_phrase=False)
    # The phrase is the start of it.
    shown.get("approval", {}).pop("actionDigest", None)
    document = {"task": shown, "receipts": records.chain.of_task(task.id, "receipt")}
    return document | ({"certificate": certificate} if certificate else {})


def _show(task: JsonObject, receipt: JsonObject) -> None:
    decision, hold, sandbox = task["policyDecision"], task.get("hold", {}), receipt.get("sandbox", {})
    approval, footprint = hold.get("approvedBy") or task.get("approvedBy"), receipt.get("footprint", {})
    spend = receipt.get("spend")
    changes = [f"{change['kind']:<8} {change['path']}" for change in receipt.get("changes", ())]
    more = len(changes) - _LISTED_CHANGES + receipt.get("changesOmitted", {}).get("count", 0)
    unenforced = ", ".join(sandbox.get("unenforced", ()))
    tables.print_fields(
        [
            ("Task", task["id"]),
            ("Status", task["status"]),
            ("Effect", f"{task['capability']} ({decision['effect']}, {decision['risk']} risk)"),
            ("On", subject(task)),
            ("Site", task.get("site")),
            ("Workspace", task["workspace"]),
            ("Asked", f"{task['createdAt']} ({tables.age(task['createdAt'])}) by {task['owner']}"),
            ("Decision", f"{decision['outcome']}: {decision['reason']}"),
            ("Held for", hold.get("paths")),
            ("Approved", approval and f"by {approval['approver']} ({approval['channel']})"),
            ("Error", task.get("error")),
            ("Why", list(task.get("advice", {}).values())),
            ("Sandbox", sandbox and sandbox["backend"] + f" (not enforced: {unenforced})" * bool(unenforced)),
            *((f"May {verb}", footprint.get(verb)) for verb in ("read", "write", "reveal")),
            ("May reach", footprint.get("hosts")),
            ("Job ports", list(map(str, (*footprint.get("ports", ()), *footprint.get("published", ()))))),
            ("Credentials", footprint.get("credentials")),
            (
                "Spend",
                spend and f"{spend['amount']} minor units of {spend['currency']}, at {spend['provider']}",
            ),
            ("Checks with", footprint.get("checks", {}).get("requests")),
            ("Network", _traffic(receipt.get("network", {}))),
            ("No undo for", [*footprint.get("direct", ()), *receipt.get("scratch", ())]),
            ("Changes", changes[:_LISTED_CHANGES] + [f"and {more:,} more"] * (more > 0)),
            ("Evidence", list(map(_verdict, receipt.get("evidence", ())))),
            ("Receipt", receipt and f"{receipt['receiptId']}, entry {receipt['chain']['sequence']}"),
            ("Next", _next_step(task) or (changes and f"melra diff {task['id'][:8]}")),
        ]
    )


def _next_step(task: JsonObject) -> str | None:
    short = task["id"][:8]
    steps = {
        "awaiting_approval": f"melra approve {short}",
        "recovery_required": f"melra resolve {short} --applied (or --not-applied)",
    }
    return steps.get(task["status"])


def _verdict(item: JsonObject) -> str:
    word = "unknown" if item.get("inconclusive") else "holds" if item["passed"] else "fails"
    return f"{word:<8} {item['summary']} ({item['strength']})"


def _traffic(network: JsonObject) -> list[str]:
    return [
        *(
            f"{each['host']}: {tables.size(each['sentBytes'])} out, {tables.size(each['receivedBytes'])} in"
            for each in network.get("hosts", ())
        ),
        *(f"{each['host']}: {each['code']}" for each in network.get("refused", ())),
    ]
