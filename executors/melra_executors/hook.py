"""`melra-hook`: pass what an agent tells its hook to the jail's supervisor, and wait until that is kept.

The agent waits too, so hooks arrive in order. The usual path imports only what is built into Python.

A supervisor parses no large JSON. A large payload is taken apart here: its short fields stay JSON, and are
followed by the name and the UTF-8 of each long text, with `SEPARATOR` between all of these.
"""

import _socket
import sys

PATH = "/hook"
# No UTF-8 has it.
SEPARATOR = b"\xff"
MAX_JSON_BYTES = 1 << 20
MAX_TEXT_BYTES = 8 << 20
# A prompt and an answer.
MAX_TEXTS = 2
_SHORT_CHARS = 4096
_WAIT_SECONDS = 25


def main(address: str) -> None:
    body = sys.stdin.buffer.read()
    if len(body) > MAX_JSON_BYTES:
        body = _taken_apart(body)
    line = _socket.socket(_socket.AF_UNIX)
    line.settimeout(_WAIT_SECONDS)
    line.connect(address)
    head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    line.sendall(head.encode() + body)
    line.recv(1 << 12)
    line.close()


def _taken_apart(payload: bytes) -> bytes:
    import json

    fields = json.loads(payload.decode(errors="replace"))
    texts = {name: value for name, value in fields.items() if isinstance(value, str)}
    parts = [json.dumps({name: text for name, text in texts.items() if len(text) <= _SHORT_CHARS}).encode()]
    for name in sorted(texts, key=lambda name: -len(texts[name]))[:MAX_TEXTS]:
        # One byte too many tells the supervisor that there was more.
        parts += [name.encode(), texts[name].encode(errors="replace")[: MAX_TEXT_BYTES + 1]]
    return SEPARATOR.join(parts)
