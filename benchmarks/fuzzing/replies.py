"""Executors' replies: frames, and each model of a reply. Sound ones are made from the model, then spoilt."""

import hashlib
import importlib
import json
import types
import typing
from typing import Annotated, Any, Literal

from pydantic import BaseModel

from benchmarks.fuzzing.choices import Choices
from benchmarks.fuzzing.pipes import heard, loose_frame
from benchmarks.fuzzing.target import Target, noise, refused, require
from melra.contract.canonical import canonical
from melra.contract.errors import MelraError
from melra.contract.operations import FileOperation
from melra.contract.wire import Wire
from melra.effects.files import reads
from melra.sandbox.channel import Channel

_MODULES_WITH_REPLIES = (
    *("effects.browser.replies", "effects.desktop.replies", "effects.files.mutations", "effects.files.reads"),
    *("effects.http.requesting", "effects.terminal.job", "effects.terminal.launching", "effects.undo"),
    *("effects.terminal.running", "egress.gateway", "gate.repository", "jail.keeper", "mesh.checkouts"),
    *("sandbox.pool", "sandbox.process", "workspace.surveyor", "workspace.verifier"),
)
MODELS = [
    model
    for name in _MODULES_WITH_REPLIES
    for model in vars(importlib.import_module(f"melra.{name}")).values()
    if isinstance(model, type) and issubclass(model, Wire) and model.__module__ == f"melra.{name}"
]
_READS = [
    FileOperation.model_validate({"kind": "file", "path": "a", **fields})
    for fields in (
        *({"action": action} for action in ("read", "stat", "hash", "list")),
        {"action": "read", "encoding": "base64"},
        {"action": "search", "pattern": "a"},
    )
]
_MAX_FILE_BYTES = 40


def check(data: bytes) -> str:
    choices = Choices(data)
    try:
        return _read(choices) if choices.one_in(3) else _reply(choices)
    except MelraError as error:
        refused(error)
        return error.code if error.code.startswith("executor_") else "the executor's own refusal"


def _reply(choices: Choices) -> str:
    model = choices.pick(MODELS)
    said = _spoilt(choices, [({"type": "result", **_sample(choices, model)}, b"")])
    reply, _ = heard(said, lambda channel: channel.result(model))
    # What is taken may go into a result and a receipt, where an executor must not be able to fail them.
    json.dumps(reply.model_dump(), allow_nan=False)
    return "taken"


def _read(choices: Choices) -> str:
    operation, content = choices.pick(_READS), choices.some_bytes(_MAX_FILE_BYTES + 2)
    model = {"read": reads._Content, "stat": reads._Status, **reads._REPLIES}[operation.action]
    reply, pieces = {"type": "result", **_sample(choices, model)}, []
    if operation.action == "read":
        reply |= {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        pieces = [({"type": "data"}, content[:4])] if content else []

    async def listen(channel: Channel) -> dict[str, Any]:
        return await reads._answer(channel, operation, _MAX_FILE_BYTES)

    output = heard(_spoilt(choices, [*pieces, (reply, content[4:])]), listen)
    canonical(output)
    if operation.action == "read" and "offset" not in output:
        require(output["size"] <= _MAX_FILE_BYTES, "no more is read than the policy allows")
        if output["encoding"] != "base64" and not output.get("lossy"):
            digest = hashlib.sha256(output["content"].encode()).hexdigest()
            require(digest == output["sha256"], "content has the digest that it is given with")
    return "read"


def _spoilt(choices: Choices, frames: list[tuple[Any, bytes]]) -> bytes:
    for _ in range(choices.below(3)):
        at = choices.below(len(frames))
        if choices.one_in(4):
            refusal = {"type": "error", "code": "refused", "cause": "Why.", "fix": "How."}
            frames.insert(at, (choices.pick([{"type": "pulse"}, {"type": "data"}, refusal, [], {}]), b""))
        else:
            frames[at] = choices.changed(frames[at][0]), frames[at][1]
    said = b"".join(loose_frame(*each) for each in frames)
    return choices.damaged(said) if choices.one_in(4) else said


def _sample(choices: Choices, kind: Any, depth: int = 0) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    count = range(choices.below(3) if depth < 4 and origin in (list, dict) else 0)
    if origin is Annotated:
        return _sample(choices, arguments[0], depth)
    if origin is Literal:
        return choices.pick(arguments)
    if origin in (typing.Union, types.UnionType):
        return _sample(choices, choices.pick(arguments), depth)
    if origin is tuple:
        return [_sample(choices, each, depth + 1) for each in arguments]
    if origin is list:
        return [_sample(choices, arguments[0], depth + 1) for _ in count]
    if origin is dict:
        return {f"key{number}": _sample(choices, arguments[1], depth + 1) for number in count}
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = [each for each in kind.model_fields.values() if each.is_required() or choices.one_in(2)]
        return {each.alias: _sample(choices, each.annotation, depth + 1) for each in fields}
    plain = {str: ("a" * 64, "a" * 40, "a"), int: (1, 200, 0), float: (0.5,), bool: (False, True)}
    return choices.pick(plain.get(kind, (None,)))


TARGET = Target(
    check,
    seeds=noise(120, 96),
    modules=("melra.sandbox.channel", "melra.effects.files.reads"),
    runs=40_000,
)
