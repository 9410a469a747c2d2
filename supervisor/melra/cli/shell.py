"""What every command shares: the global flags, and printing that keeps users' text as text."""

import codecs
import gc
import io
import json
import os
import sys
from typing import NamedTuple

from melra.contract.errors import MelraError
from melra.contract.visible import escaped
from melra.contract.visible import visible as visible

STDIN = "/dev/stdin"
# This program again. -P, or a folder named `melra` in the current one would be run in its place.
MELRA = (sys.executable, "-P", "-c", "from melra.cli.main import main; main()")
# The longest line that a terminal passes on. It is read unbuffered, or a second line would wait in Python.
_LINE_BYTES = 4096
_ALLOCATIONS_PER_COLLECTION = 50_000
_ESCAPE = "melra.escape"


class Flags(NamedTuple):
    mode: str | None = None
    unsafe_local: bool = False
    json: bool = False


flags = Flags()


def prepare_streams() -> None:
    """Put the null device in place of a closed stream, and spell out what the locale cannot print."""
    codecs.register_error(_ESCAPE, _escape_unprintable)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # It takes the lowest free descriptor, which a key or the store would otherwise get.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
        if mode == "w" and isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors=_ESCAPE)


def _escape_unprintable(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return escaped(error.object[error.start : error.end]), error.end


def settle_memory() -> None:
    """For a command that stays. All that is loaded by now need not be walked again by each collection."""
    gc.freeze()
    collect_after(_ALLOCATIONS_PER_COLLECTION)


def collect_after(allocations: int) -> None:
    """Older generations take their turns at once. With Python's ratios, their garbage would lie for hours."""
    gc.set_threshold(allocations, 0, 0)


def for_a_person() -> bool:
    return sys.stdout.isatty() and not flags.json


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def as_printed(line: str) -> str:
    """The characters that `tell` would put on the screen, on one line."""
    return visible(line, keep="").encode(sys.stderr.encoding, _ESCAPE).decode(sys.stderr.encoding)


def print_json(value: object) -> None:
    on_screen = sys.stdout.isatty()
    text = json.dumps(value, indent=2, ensure_ascii=not on_screen)
    print(visible(text) if on_screen else text)


def tell(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


def complain(error: MelraError) -> None:
    # On one line, so that a name which it quotes cannot pass for a message of ours.
    tell(visible(f"melra: {error}", keep=""))


def confirm(question: str) -> bool:
    return answer_to(f"{question} [y/N]") in ("y", "yes")


def answer_to(question: str) -> str | None:
    """None at the end of input."""
    import termios  # Not at the top: on Windows, `melra` must get as far as saying that it needs Linux.

    # What was typed before the question was shown is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(f"{question} ", end="", file=sys.stderr, flush=True)
    line = os.read(sys.stdin.fileno(), _LINE_BYTES)
    return line.decode(errors="replace").strip().lower() if line else None


def coloured(text: str, code: str | None) -> str:
    """For text that has been made `visible`."""
    wanted = (
        code and sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
    return f"\x1b[{code}m{text}\x1b[0m" if wanted else text
