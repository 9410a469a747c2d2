"""`melra connect`: MCP on stdin and stdout, carried to a supervisor's socket.

This file stands alone, on the standard library: `python3 bridge.py --socket PATH` is all that an agent's
container needs. It asks HTTP to switch to lines of JSON, and from then on passes lines both ways.

The client's session outlives the connection. A new connection is told the handshake again, but never a
call, which might then run twice.
"""

from __future__ import annotations

import argparse
import json
import os
import select
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

PATH = "/mcp/lines"
PROTOCOL = "melra-lines"
WAIT_SECONDS = 30.0

_MAX_LINE_BYTES = 4_000_000
_MAX_WAITING = 256
_ID_BYTES = 256
_RETRY_SECONDS = 0.1
# A supervisor listens before it has recovered its tasks, and answers only afterwards.
_LEAST_ANSWER_SECONDS = 5.0
_SERVER_ERROR = -32000
_CANCELLED = "notifications/cancelled"


class _Failure(Exception):
    def __init__(self, code: str, advice: str) -> None:
        super().__init__(f"{code}: {advice}")
        self.code = code


class _Message(NamedTuple):
    line: bytes
    # Empty if the line is not a JSON object. The supervisor says what is wrong with it.
    fields: dict[str, Any]
    arrived: float

    @classmethod
    def of(cls, line: bytes) -> _Message:
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            fields = None
        return cls(line, fields if isinstance(fields, dict) else {}, time.monotonic())

    @property
    def method(self) -> object:
        return self.fields.get("method")

    @property
    def id(self) -> int | str | None:
        return _as_id(self.fields.get("id"))

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def cancels(self) -> int | str | None:
        params = self.fields.get("params")
        return _as_id(params.get("requestId")) if self.method == _CANCELLED and type(params) is dict else None


def _as_id(value: object) -> int | str | None:
    return value if isinstance(value, (int, str)) and not isinstance(value, bool) else None


def _line(**fields: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n"


class _Link:
    """One connection to one supervisor."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.socket = socket.socket(socket.AF_UNIX)
        self.lines = self.socket.makefile("rb")
        # The client's requests that it has not answered, and its own that the client has not.
        self.calls: dict[object, _Message] = {}
        self.questions: dict[object, object] = {}

    def open(self, path: str, token: str, handshake: list[bytes], seconds: float) -> None:
        self.socket.settimeout(seconds)
        self.socket.connect(path)
        head = [f"GET {PATH} HTTP/1.1", "Host: localhost", "Connection: Upgrade", f"Upgrade: {PROTOCOL}"]
        head += [f"Authorization: Bearer {token}"] if token else []
        self.socket.sendall("\r\n".join([*head, "", ""]).encode())
        status, length = self._read()[9:12], 0
        while header := self._read().strip().lower():
            if header.startswith(b"content-length:") and header[15:].strip().isdigit():
                length = min(int(header[15:]), _MAX_LINE_BYTES)
        if status != b"101":
            said = _Message.of(self.lines.read(length)).fields
            code, detail = said.get("error", "socket_not_melra"), said.get("detail", "Check the path.")
            raise _Failure(
                str(code), "Set MELRA_HTTP_TOKEN to the supervisor's." if status == b"401" else detail
            )
        if handshake:
            self.socket.sendall(handshake[0])
            if "result" not in _Message.of(self._read()).fields:
                raise ConnectionResetError(0, "it refused the handshake")
            self.socket.sendall(b"".join(handshake[1:]))
        self.socket.settimeout(None)

    def _read(self) -> bytes:
        if not (line := self.lines.readline(_MAX_LINE_BYTES)):
            raise ConnectionResetError(0, "it closed the connection")
        return line

    def close(self) -> None:
        self.lines.close()
        self.socket.close()


class _Bridge:
    """One thread takes the client's lines, one sends them on, and one for each link brings lines back."""

    def __init__(self, path: str, token: str, wait_seconds: float) -> None:
        self._path, self._token, self._wait_seconds = path, token, wait_seconds
        self._changed = threading.Condition()
        self._printing = threading.Lock()
        self._waiting: deque[_Message] = deque()
        self._link: _Link | None = None
        self._links = 0
        self._handshake: list[bytes] = []
        self._input_ended = False
        self._failed = False

    def run(self) -> int:
        threading.Thread(target=self._take_input, daemon=True).start()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._input_ended)
                if not self._waiting:
                    break
                link, message = self._link, self._waiting[0]
                line = self._prepare(link, self._waiting.popleft()) if link else b""
                self._changed.notify_all()
            if link is None:
                self._connect_for(message)
            else:
                # The link's own thread finds out that it is broken, and answers for what was sent.
                with suppress(OSError):
                    link.socket.sendall(line)
        with self._changed:
            if self._link:
                with suppress(OSError):
                    self._link.socket.shutdown(socket.SHUT_WR)
            self._changed.wait_for(lambda: self._link is None, _LEAST_ANSWER_SECONDS)
        return int(self._failed)

    def _take_input(self) -> None:
        for message in map(_Message.of, _input_lines()):
            with self._changed:
                taken_back = [
                    each for each in self._waiting if each.is_request and each.id == message.cancels
                ]
                if taken_back:
                    self._waiting.remove(taken_back[0])
                    continue
                self._changed.wait_for(lambda: len(self._waiting) < _MAX_WAITING)
                self._waiting.append(message)
                self._changed.notify_all()
        with self._changed:
            self._input_ended = True
            self._changed.notify_all()

    def _prepare(self, link: _Link, message: _Message) -> bytes:
        """Notes what is about to be sent, and gives its bytes."""
        if message.is_request:
            link.calls[message.id] = message
        elif message.method is None and message.id is not None:
            # An answer to an earlier supervisor must not pass for one to this supervisor's question.
            asked = link.questions.pop(message.id, None)
            return b"" if asked is None else _line(**{**message.fields, "id": asked})
        link.calls.pop(message.cancels, None)
        return message.line

    def _connect_for(self, message: _Message) -> None:
        """One attempt. The message goes on waiting, unless its time is up or waiting cannot help."""
        left = message.arrived + self._wait_seconds - time.monotonic()
        self._links += 1
        link = _Link(self._links)
        try:
            link.open(self._path, self._token, self._handshake, max(left, _LEAST_ANSWER_SECONDS))
        except _Failure as refusal:
            failure = refusal
        except PermissionError:
            advice = f"This user may not open {self._path}. Ask to be put in the socket's group."
            failure = _Failure("socket_permission_denied", advice)
        except OSError as error:
            if left > 0 and not self._input_ended:
                link.close()
                return time.sleep(_RETRY_SECONDS)
            cause = f"No supervisor answers at {self._path} ({error.strerror or error}), so nothing was sent."
            failure = _Failure("supervisor_unavailable", f"{cause} Have it started, then call again.")
        else:
            with self._changed:
                self._link, self._failed = link, False
            return threading.Thread(target=self._bring_back, args=(link,), daemon=True).start()
        link.close()
        with self._changed:
            if not (self._waiting and self._waiting[0] is message):
                return None
            self._waiting.popleft()
            self._failed = True
            self._changed.notify_all()
        _complain(failure)
        return self._refuse(message, failure)

    def _bring_back(self, link: _Link) -> None:
        with suppress(OSError):
            for line in link.lines:
                if line.endswith(b"\n"):
                    with self._changed:
                        line = self._noted(link, _Message.of(line))
                    self._print(line)
        advice = (
            "The connection to the supervisor ended before it answered. The call may have run, and was not "
            "sent again. Check its task's status, or what it would have changed, before you repeat it."
        )
        with self._changed:
            for alias in link.questions:
                self._print(_line(method=_CANCELLED, params={"requestId": alias}))
            for call in link.calls.values():
                self._refuse(call, _Failure("supervisor_connection_lost", advice))
            self._link = None
            self._changed.notify_all()

    def _noted(self, link: _Link, message: _Message) -> bytes:
        """Each supervisor numbers its questions from the start, so the client gets ids that name the link."""
        if message.is_request:
            link.questions[alias := f"{link.number}:{message.id}"] = message.id
            return _line(**{**message.fields, "id": alias})
        if (
            message.cancels is not None
            and link.questions.pop(f"{link.number}:{message.cancels}", None) is not None
        ):
            params = {**message.fields["params"], "requestId": f"{link.number}:{message.cancels}"}
            return _line(method=_CANCELLED, params=params)
        call = link.calls.pop(message.id, None) if message.method is None else None
        if call and call.method == "initialize" and "result" in message.fields:
            self._handshake = [call.line, _line(method="notifications/initialized")]
        return message.line

    def _refuse(self, message: _Message, failure: _Failure) -> None:
        if message.is_request:
            self._print(_line(id=message.id, error={"code": _SERVER_ERROR, "message": str(failure)}))

    def _print(self, line: bytes) -> None:
        rest = memoryview(line)
        # If the client has gone, the end of stdin will say so.
        with self._printing, suppress(OSError):
            while rest:
                try:
                    rest = rest[os.write(1, rest) :]
                except BlockingIOError:
                    select.select([], [1], [])


def _input_lines() -> Iterator[bytes]:
    line = bytearray()
    while True:
        try:
            data = os.read(0, 1 << 16)
        except BlockingIOError:
            select.select([0], [], [])
            continue
        except OSError:
            data = b""
        *ended, rest = data.split(b"\n") if data else (b"", b"")
        for piece in ended:
            if (line := line + piece).strip():
                yield bytes(line) + b"\n"
            line.clear()
        if not data:
            return
        line += rest
        # Still too long, so the supervisor refuses it, and finds its id at one end or the other.
        del line[_MAX_LINE_BYTES + 1 : -_ID_BYTES]


def _complain(failure: _Failure) -> None:
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in f"melra: {failure}")
    with suppress(OSError):
        os.write(2, text.encode() + b"\n")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        raise _Failure("usage", f"{message}. See `melra connect --help`.")


def main(arguments: list[str]) -> int:
    parser = _Parser(prog="melra connect", description="Carry MCP to a supervisor.", allow_abbrev=False)
    parser.add_argument("--socket", default=os.environ.get("MELRA_SOCKET"), help="default: MELRA_SOCKET")
    parser.add_argument("--wait", type=float, default=WAIT_SECONDS, help="seconds that a call waits for it")
    token = os.environ.get("MELRA_HTTP_TOKEN", "").strip()
    try:
        flags = parser.parse_args(arguments)
        if not flags.socket:
            raise _Failure("usage", "There is no socket. Pass `--socket PATH`, or set MELRA_SOCKET.")
        if not 0 <= flags.wait <= 86_400:
            raise _Failure("usage", "--wait is out of range. Give seconds, from 0 to 86400.")
        if not (token.isascii() and token.isprintable()):
            raise _Failure("setting_invalid:MELRA_HTTP_TOKEN", "It is not printable ASCII. Copy it again.")
        return _Bridge(os.path.expanduser(flags.socket), token, flags.wait).run()
    except _Failure as failure:
        _complain(failure)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
