"""The accessibility bus. Any program on it may hang, or answer with anything."""

from __future__ import annotations

import itertools
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from jeepney import DBusAddress, HeaderFields, MessageFlag, MessageType, new_method_call
from jeepney.auth import BEGIN, Authenticator
from jeepney.low_level import Parser

from melra_executors.failure import Failure

# A program's name on the bus, and the path of one of its objects.
Ref = tuple[str, str]

MAX_MESSAGE_BYTES = 4 << 20
SILENCE_SECONDS = 3.0
_CALLS_AT_ONCE = 100
_DAEMON = "org.freedesktop.DBus"


class Call(NamedTuple):
    ref: Ref
    interface: str
    member: str
    # The signature of the answer. An answer of any other counts as none.
    gives: str
    takes: str | None = None
    arguments: tuple[object, ...] = ()


def method(ref: Ref, name: str, gives: str, takes: str | None = None, *arguments: object) -> Call:
    interface, member = name.split(".")
    return Call(ref, f"org.a11y.atspi.{interface}", member, gives, takes, arguments)


def attribute(ref: Ref, name: str, gives: str) -> Call:
    interface, member = name.split(".")
    return Call(ref, f"{_DAEMON}.Properties", "Get", gives, "ss", (f"org.a11y.atspi.{interface}", member))


class Bus:
    def __init__(self, line: socket.socket) -> None:
        self._line = line
        self._parser = Parser()
        self._serials = itertools.count(1)
        # Programs that have let a call go unanswered. They are asked nothing more until this is cleared.
        self.silent: set[str] = set()
        authenticator = Authenticator()
        for data in authenticator:
            line.sendall(data)
            authenticator.feed(self._receive())
        line.sendall(BEGIN)
        self.ask(Call((_DAEMON, "/org/freedesktop/DBus"), _DAEMON, "Hello", "s"), patience=None)

    def ask(self, call: Call, patience: float | None = SILENCE_SECONDS) -> Any:
        return self._exchange([call], patience)[0]

    def ask_all(self, calls: Sequence[Call]) -> list[Any]:
        """Each call's answer, or None."""
        batches = (calls[at : at + _CALLS_AT_ONCE] for at in range(0, len(calls), _CALLS_AT_ONCE))
        return [answer for batch in batches for answer in self._exchange(batch, SILENCE_SECONDS)]

    def _exchange(self, calls: Sequence[Call], patience: float | None) -> list[Any]:
        answers: list[Any] = [None] * len(calls)
        waiting, data = {}, []
        for place, (call, serial) in enumerate(zip(calls, self._serials, strict=False)):
            # A program can give a name or a path that is none.
            with suppress(ValueError):
                if call.ref[0] not in self.silent:
                    data.append(_message(call).serialise(serial))
                    waiting[serial] = place
        self._line.settimeout(None)
        self._line.sendall(b"".join(data))
        deadline = None if patience is None else time.monotonic() + patience
        while waiting and (message := self._next(deadline)):
            fields = message.header.fields
            if (place := waiting.get(serial := fields.get(HeaderFields.reply_serial), -1)) < 0:
                continue
            asked = calls[place].ref[0]
            # No program answers for another.
            if fields.get(HeaderFields.sender) in (asked, _DAEMON) or not asked.startswith(":"):
                del waiting[serial]
                answers[place] = _answer(message, calls[place].gives)
        self.silent.update(calls[place].ref[0] for place in waiting.values())
        return answers

    def _next(self, deadline: float | None) -> Any:
        while (message := self._parser.get_next_message()) is None:
            left = deadline and deadline - time.monotonic()
            if left is not None and left <= 0:
                return None
            self._line.settimeout(left)
            with suppress(TimeoutError):
                self._parser.add_data(self._receive())
            if self._parser.bytes_desired() > MAX_MESSAGE_BYTES:
                cause = f"A program sent a message of over {MAX_MESSAGE_BYTES >> 20} MiB about its elements."
                raise Failure(
                    "computer_tree_unreadable", cause, "Stop it, or use `screenshot` with `x` and `y`."
                )
        return message

    def _receive(self) -> bytes:
        if data := self._line.recv(1 << 16):
            return data
        raise ConnectionResetError


def _message(call: Call) -> Any:
    name, path = call.ref
    message = new_method_call(
        DBusAddress(path, name, call.interface), call.member, call.takes, call.arguments
    )
    message.header.flags |= MessageFlag.no_auto_start if name.startswith(":") else 0
    return message


def _answer(message: Any, expected: str) -> Any:
    if message.header.message_type != MessageType.method_return:
        return None
    signature, body = message.header.fields.get(HeaderFields.signature), message.body
    if signature == "v":
        signature, body = body[0][0], body[0][1:]
    if signature != expected:
        return None
    return body[0] if len(body) == 1 else body
