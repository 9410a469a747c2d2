"""Standing approvals: what one would cover, and those that there are."""

import os

from melra.cli import opening, shell, tables
from melra.contract.times import spelt_span
from melra.kernel.operator import Lasting, Operator, Question

_ALIKE = {
    "file": "the same path, with any content",
    "terminal": "the same command, with the same arguments",
    "http": "the same method, URL and headers, with any body",
}


def in_words(question: Question, lasting: Lasting) -> str:
    alike = _ALIKE.get(question.contract["operation"]["kind"], "the same request")
    what = f"any target that matches {lasting.target!r}" if lasting.target else alike
    count = f", {lasting.times} times in all" if lasting.times else ""
    return f"for {spelt_span(lasting.duration)}{count}: this agent's {question.task.capability} on {what}"


async def list_or_revoke(revoke: str | None) -> int:
    async with opening.existing_store() as store:
        operator = Operator(store, opening.operator_name())
        if revoke is not None:
            shell.print_json({"revoked": await operator.revoke(revoke)})
            return 0
        found = await operator.standing()
    if not shell.for_a_person():
        shell.print_json({"standing": found})
    elif not found:
        print("No standing approvals.")
    else:
        rows = (
            [
                *(each["id"][:8], each["expiresAt"][:16] + "Z", f"{each['uses']}/{each.get('times', '-')}"),
                *(each["owner"], os.path.basename(each["workspace"])[:24], each["capability"]),
                each.get("target") or f"like {each['like']}",
            ]
            for each in found
        )
        tables.print_table(["ID", "UNTIL", "USED", "AGENT", "WORKSPACE", "EFFECT", "ON"], rows)
    return 0
