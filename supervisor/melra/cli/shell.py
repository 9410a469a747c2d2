"""What every command shares: the global flags, and printing that keeps users' text as text."""

import json
import sys
import unicodedata
from typing import NamedTuple

from melra.contract.errors import MelraError

# Controls, and the invisible characters that reorder or hide text.
_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp"})


class Flags(NamedTuple):
    mode: str | None = None
    unsafe_local: bool = False
    json: bool = False


flags = Flags()


def for_a_person() -> bool:
    return sys.stdout.isatty() and not flags.json


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def visible(text: str, keep: str = "\n\t") -> str:
    """Spell out whatever a terminal would obey or hide. The spelling is valid in a JSON string."""
    return "".join(
        json.dumps(each)[1:-1].replace("\x7f", "\\u007f")
        if each not in keep and unicodedata.category(each) in _UNSEEN
        else each
        for each in text
    )


def print_json(value: object) -> None:
    on_screen = sys.stdout.isatty()
    text = json.dumps(value, indent=2, ensure_ascii=not on_screen)
    print(visible(text) if on_screen else text)


def tell(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


def complain(error: MelraError) -> None:
    tell(f"melra: {error}")


def confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
