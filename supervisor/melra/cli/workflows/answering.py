"""`melra workflow answer`: the operator's way to give input, and the only one in enforced mode."""

import os
import sys

import trio

from melra.cli import opening, shell, tables
from melra.cli.workflows.showing import answer_command, report, spelt_choices
from melra.contract.canonical import JsonObject
from melra.contract.documents import MAX_DOCUMENT_BYTES, document_text
from melra.contract.errors import MelraError
from melra.contract.validation import validate
from melra.contract.workflow_run import Input
from melra.store.home import find_home
from melra.store.membership import has_store
from melra.store.sharing import place
from melra.workflows.operator import Question, WorkflowOperator
from melra.workflows.runs import Runs


def answer(run: str | None = None, node: str | None = None, value: str | None = None, /) -> None:
    """Record the input that a node waits for. This runs nothing. Alone, it lists the open questions.

    Parameters
    ----------
    run
        Its id, or the start of it.
    node
        The node that asks.
    value
        The answer, or `-` to read it from stdin. Put `--` before one that starts with a hyphen.
    """
    if run is None:
        _list(trio.run(open_questions))
        return
    if node is None or value is None:
        raise MelraError("usage", "An answer needs a run, a node and a value.", "Alone, this lists who asks.")
    if value == shell.STDIN:
        data = sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1)
        value = document_text(data, what="input", source="stdin").removesuffix("\n")
    trio.run(_answer, run, validate(Input, {"nodeId": node, "value": value}, code="usage"))


async def _answer(id_prefix: str, given: Input) -> None:
    async with opening.existing_store() as store:
        runs, operator = Runs(store, None, None), WorkflowOperator(store, opening.operator_name())
        run = await runs.starting_with(id_prefix)
        await report(runs, await operator.answer(run.id, given.node_id, given.value))


async def open_questions() -> list[Question]:
    if not has_store(find_home(os.environ), os.environ):
        return []
    async with opening.existing_store() as store:
        return await WorkflowOperator(store, opening.operator_name()).questions()


def present_question(question: Question) -> JsonObject:
    run = question.run
    return {
        "workflowId": run.id,
        "definitionId": run.definition_id,
        "workspace": run.workspace,
        **({"site": run.site} if run.site else {}),
        "owner": run.owner,
        "nodeId": question.node_id,
        "prompt": question.prompt,
        "choices": question.choices,
    }


def _list(questions: list[Question]) -> None:
    if not shell.for_a_person():
        shell.print_json({"questions": list(map(present_question, questions))})
        return
    if not questions:
        print("No run waits for input.")
    for number, (run, node_id, prompt, choices) in enumerate(questions):
        print(end="\n" * bool(number))
        tables.print_fields(
            [
                ("Workflow", f"{run.definition_id}, of {run.owner} in {place(run.site, run.workspace)}"),
                ("Asks", prompt),
                ("Choices", spelt_choices(choices)),
                ("Answer", answer_command(run.id, node_id)),
            ]
        )
