"""What a task is found by: what is stored in the clear, and so has been redacted, and digests of its goal.

An entry is a word, which is found by any start of it, or a label such as `status:failed`, which is not.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterator

from melra.contract.canonical import JsonObject
from melra.receipts.redaction import redact_text

MAX_WORDS = 200
MAX_GOAL_WORDS = 50
# Digests of single letters could be told apart by how common they are.
_LEAST_GOAL_START = 3
_DIGEST_BYTES = 8
_MAX_WORD_CHARS = 24
_MAX_TEXT_CHARS = 20_000
# Any fewer, and an ordinary word such as `add` would match ids by chance.
_ID_STARTS = (6, 7, 8)
# Chinese and Japanese have no spaces, so there each character is a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_MARKER = re.compile(r"\[REDACTED_[A-Z_]+\]")
_WHOLE_ID = re.compile(r"\b([0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", re.IGNORECASE)


def label(name: str, value: str) -> str:
    return f"{name}:{value}"


def hour_of(stamp: str) -> str:
    return stamp[:13]


def words_of(text: str) -> list[str]:
    """The same for a task and for a query."""
    folded = unicodedata.normalize("NFKC", _WHOLE_ID.sub(r"\1", text[:_MAX_TEXT_CHARS])).casefold()
    return list(dict.fromkeys(word[:_MAX_WORD_CHARS] for word in _WORD.findall(folded)))


def entries_of(task: JsonObject, receipt: JsonObject) -> list[str]:
    words = words_of(_MARKER.sub(" ", " ".join(filter(None, _texts(task, receipt)))))[:MAX_WORDS]
    ids = [label("", task["id"][:length]) for length in _ID_STARTS]
    return [*words, *ids, label("kind", task["capability"].partition(".")[0])]


def goal_of(request: JsonObject) -> str | None:
    """Without credentials. None for the one that a harness tool makes up, which only repeats the effect."""
    is_made_up = request["goal"] == "{kind} {action}".format_map(request["operation"])
    return None if is_made_up else redact_text(request["goal"])


def sealed_term(key: bytes, start: str) -> str:
    """No word has a `#`, so no search can name a digest."""
    return "#" + hashlib.blake2b(start.encode(), key=key, digest_size=_DIGEST_BYTES).hexdigest()


def entries_of_goal(key: bytes, goal: str) -> list[str]:
    """Sorted, so that they do not show which starts are of one word."""
    starts = {
        word[:length]
        for word in words_of(_MARKER.sub(" ", goal))[:MAX_GOAL_WORDS]
        for length in range(min(_LEAST_GOAL_START, len(word)), len(word) + 1)
    }
    return sorted(label("", sealed_term(key, start)) for start in starts)


def terms_of(entry: str) -> list[str]:
    """A label with no name is a word that is found only whole."""
    if ":" in entry:
        return [entry.removeprefix(":")]
    return [entry[:length] for length in range(1, len(entry) + 1)]


def _texts(task: JsonObject, receipt: JsonObject) -> Iterator[str | None]:
    operation = task["request"]["operation"]
    yield from (task["capability"], task["target"].removeprefix("command:"), task["owner"], task.get("error"))
    if task["policyDecision"]["outcome"] == "deny":
        yield task["policyDecision"]["reason"]
    yield from (operation.get("command"), operation.get("destination"))
    changed = (change["path"] for change in receipt.get("changes", ()))
    paths = [path for path in changed if "/.git/" not in f"/{path}/"]
    # Neither a long script nor a long list of files may leave the other no room.
    for texts in (operation.get("args", ()), [*task.get("hold", {}).get("paths", ()), *paths]):
        yield from words_of(_MARKER.sub(" ", " ".join(texts)))[: MAX_WORDS // 2]
