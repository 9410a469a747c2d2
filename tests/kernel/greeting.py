"""A toy kind of effect, which leaves a greeting in the workspace, and one task of it from plan to receipt.

This is all that a new kind takes. It runs in a process of its own, since it widens the union of operations.
"""

import json
import os
from datetime import timedelta
from typing import Annotated, Literal, get_args

import trio
from pydantic import Field

from melra.contract import operations
from melra.contract.kind import BaseOperation


class GreetingOperation(BaseOperation):
    kind: Literal["greeting"]
    action: Literal["leave"]
    name: Annotated[str, Field(pattern="^[a-z]+$")]
    words: str

    free_fields = frozenset({"words"})
    fleeting_fields = ("words",)

    def as_shown(self):
        return {"content" if name == "words" else name: value for name, value in self.to_json().items()}


# In the product this is one more line of the union. Whatever names the union is imported after it.
known, discriminator = get_args(operations.Operation)
operations.Operation = Annotated[known | GreetingOperation, discriminator]

from melra.contract.effect import Effect, Footprint  # noqa: E402
from melra.contract.evidence import FileContains  # noqa: E402
from melra.contract.request import parse_request  # noqa: E402
from melra.effects.handler import with_default_evidence  # noqa: E402
from melra.kernel.caller import Caller  # noqa: E402
from melra.kernel.describing import describe  # noqa: E402
from melra.kernel.operator import Lasting, Operator  # noqa: E402
from melra.kernel.settings import load_settings  # noqa: E402
from melra.kernel.startup import open_kernel  # noqa: E402
from melra.policy.decide import Proposal  # noqa: E402


class GreetingHandler:
    kind = "greeting"
    actions = ("leave",)

    def __init__(self, surroundings):
        self._surroundings = surroundings

    async def propose(self, request, owner):
        name = request.operation.name
        path = self._surroundings.paths.resolve(f"{name}.txt")
        effect = Effect(
            capability="greeting.leave",
            effect="mutate",
            risk="low",
            target=name,
            footprint=Footprint(write=[path]),
        )
        request = with_default_evidence(request, [FileContains(type="file_contains", path=path, text=name)])
        return Proposal(request, effect, (name,), undoable=True)

    async def perform(self, attempt):
        surroundings, operation = self._surroundings, attempt.plan.request.operation
        [path] = attempt.plan.effect.footprint.write
        await attempt.resources.enter_async_context(surroundings.landing)
        order = {"type": "write", "path": path, **surroundings.staging()}
        content = f"{operation.words}, {operation.name}".encode()
        writer = attempt.resources.enter_context(await surroundings.pool.ask("writer", None, order, content))
        attempt.sandbox, attempt.applier = writer.report, writer.channel
        attempt.staged = await surroundings.receive(writer.channel, attempt.task_id, [path])
        attempt.output, attempt.output_needs_changes = {"left": True}, True


async def main():
    caller = Caller.local()
    async with open_kernel(load_settings(os.environ), kinds=[GreetingHandler]) as kernel:

        async def plan(name, words):
            operation = {"kind": "greeting", "action": "leave", "name": name, "words": words}
            return (await kernel.plan(parse_request({"goal": "greet", "operation": operation}), caller))[0]

        task, operator = await plan("ada", "Hello"), Operator(kernel.store, "cli:olga")
        question = await operator.question(task.id)
        await operator.approve(question, Lasting(timedelta(hours=1), None, None))
        done = await kernel.execute(task.id, caller)
        return {
            "operations": kernel.description["operations"],
            "planned": task.status,
            "shown": describe(question, 100),
            "receipt": done.receipt,
            "kept": (await kernel.plan_of(done.task)).request.operation.to_json(),
            "asksAgain": {
                name: await kernel.needs_a_person(await plan(name, "Good day")) for name in ("ada", "bob")
            },
        }


if __name__ == "__main__":
    print(json.dumps(trio.run(main)))
