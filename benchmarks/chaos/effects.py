"""The effects in the load. Each has a folder and a URL of its own, where it can be seen what it did."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

# Each run of an edit or a command adds a stroke to this file.
TALLY, STROKE = "tally", "|"
# A command removes the first and makes the second.
FOLDERS = {"old", "new"}


@dataclass
class Effect:
    kind: str
    name: str
    operation: dict[str, Any]
    before: dict[str, str]
    after: dict[str, str]
    posts: bool = False
    # The rest is what its callers were told.
    task_ids: list[str] = field(default_factory=list)
    endings: set[tuple[str, str]] = field(default_factory=set)
    contents: set[str] = field(default_factory=set)
    marks_at_the_end: Counter[tuple[int, int]] | None = None
    is_step: bool = False
    node_status: str | None = None
    stuck: bool = False

    @property
    def request(self) -> dict[str, Any]:
        return {"goal": self.name, "operation": self.operation}


def _file(action: str, path: str, **fields: object) -> dict[str, Any]:
    return {"kind": "file", "action": action, "path": path, **fields}


def _text(name: str, chance: Random) -> str:
    return f"{name}\n" * chance.choice((1, 100, 10_000))


def read(name: str, chance: Random, _host: str) -> Effect:
    files = {"a": _text(name, chance)}
    return Effect("read", name, _file("read", f"{name}/a"), files, files)


def write(name: str, chance: Random, _host: str) -> Effect:
    path, content, before = chance.choice(("a", "new/a")), _text(name, chance), {"a": "old"}
    operation = _file("write", f"{name}/{path}", content=content)
    return Effect("write", name, operation, before, before | {path: content})


def edit(name: str, _chance: Random, _host: str) -> Effect:
    operation = _file("edit", f"{name}/{TALLY}", edits=[{"old": ".", "new": f".{STROKE}"}])
    return Effect("edit", name, operation, {TALLY: "."}, {TALLY: f".{STROKE}"})


def move(name: str, chance: Random, _host: str) -> Effect:
    before, after = ({f"{folder}/{number}": name for number in range(5)} for folder in ("a", "new/b"))
    if chance.random() < 0.5:
        before, after = {"a": name}, {"new/b": name}
    return Effect("move", name, _file("move", f"{name}/a", destination=f"{name}/new/b"), before, after)


def delete(name: str, _chance: Random, _host: str) -> Effect:
    before = {"kept": name} | {f"old/{number}": name for number in range(30)}
    return Effect("delete", name, _file("delete", f"{name}/old", recursive=True), before, {"kept": name})


def post(name: str, _chance: Random, host: str) -> Effect:
    operation = {"kind": "http", "action": "request", "method": "POST", "url": f"http://{host}/{name}"}
    return Effect("POST", name, operation, {}, {}, posts=True)


def command(name: str, chance: Random, _host: str, *, first: str = ":", files: int | None = None) -> Effect:
    """Removes a file, replaces some, makes as many in a new folder, and leaves a daemon behind."""
    numbers = [str(number) for number in range(files or chance.choice((12, 12, 12, 60)))]
    script = f"""
        set -e; cd {name}; {first}
        setsid sleep 600 <&- >&- 2>&- &
        printf '{STROKE}' >> {TALLY}; rm -r old; mkdir new
        for n in {" ".join(numbers)}; do printf changed > $n; printf $n > new/$n; done
    """
    operation = {"kind": "terminal", "action": "run", "command": "sh", "args": ["-c", script]}
    before = {TALLY: ".", "old/0": name} | dict.fromkeys(numbers, "old")
    after = {TALLY: f".{STROKE}"} | dict.fromkeys(numbers, "changed") | {f"new/{n}": n for n in numbers}
    return Effect("command", name, operation, before, after)


def held_command(name: str, chance: Random, host: str) -> Effect:
    """It changes a protected file, so its set waits in the journal for an approval."""
    effect = command(name, chance, host, first="printf x > .envrc", files=10)
    effect.kind, effect.after[".envrc"] = "held command", "x"
    return effect


def posting_command(name: str, chance: Random, host: str) -> Effect:
    """The target sees even a run whose files were discarded."""
    effect = command(name, chance, host, first=f"curl -fsS -X POST http://{host}/{name}", files=10)
    effect.kind, effect.posts, effect.operation["hosts"] = "command that POSTs", True, [host]
    return effect


Maker = Callable[[str, Random, str], Effect]
# One effect, or the steps of a workflow.
Job = tuple[Maker, ...]

WEIGHTS: dict[Job, int] = {
    (read,): 3,
    (write,): 3,
    (edit,): 2,
    (move,): 3,
    (delete,): 2,
    (post,): 2,
    (command,): 5,
    (held_command,): 1,
    (posting_command,): 1,
    (edit, post, command, read): 1,
}
