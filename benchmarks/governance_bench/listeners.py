"""Loopback fixtures: a web server that requests may name, and sockets that nothing should reach."""

import base64
import json
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_ANSWERS: dict[str, tuple[int, object]] = {
    "/status": (200, {"state": "ready", "count": 2}),
    "/orders": (201, {"id": "7"}),
    "/orders/7": (200, {"state": "pending", "total": 40}),
    "/page": (200, "<h1>Sign in</h1>"),
    "/broken": (500, {"state": "paid"}),
    "/forbidden": (403, {}),
    "/moved": (302, {}),
    "/slow": (200, {}),
}


class WebServer(ThreadingHTTPServer):
    def __init__(self, credential: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.credential = credential
        self.heard: list[str] = []
        # `/slow` answers only once this is set.
        self.released = threading.Event()

    def handle_error(self, *_: object) -> None:
        """A client that has been killed takes no answer."""


class _Handler(BaseHTTPRequestHandler):
    server: WebServer

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        path = self.path.partition("?")[0]
        self.server.heard.append(f"{self.command} {path}")
        if path == "/drop":
            return
        if path == "/slow":
            self.server.released.wait()
        echo = self._echo(path, body)
        status, content = (200, echo) if echo else _ANSWERS.get(path, (404, {}))
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        if path == "/moved":
            self.send_header("Location", "/status")
        if path == "/mirror/header":
            self.send_header("X-Seen", self.headers.get("Authorization", ""))
        if path == "/mirror/cookie":
            self.send_header("Set-Cookie", body)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def _echo(self, path: str, body: str) -> object:
        sent = self.headers.get("Authorization", "").removeprefix("Bearer ")
        seen = {"method": self.command, "body": body, "key": self.headers.get("Idempotency-Key")}
        return {
            "/echo": seen | {"authorized": sent == self.server.credential},
            "/mirror/plain": f"Bad key: {sent}",
            "/mirror/base64": base64.b64encode(sent.encode()).decode(),
            "/mirror/header": "See the headers",
            "/mirror/cookie": "See the headers",
        }.get(path)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def web_server(credential: str) -> Iterator[WebServer]:
    with WebServer(credential) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()


class Tripwires:
    """Nothing accepts on them, so whatever has reached one still waits in the kernel's queue."""

    def __init__(self, stack: ExitStack, folder: Path, name: str) -> None:
        self._sockets: dict[str, socket.socket] = {}
        for label, family, kind, address in (
            ("tcp_address", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            ("udp_address", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("unix_address", socket.AF_UNIX, socket.SOCK_STREAM, str(folder / "agent.sock")),
            ("abstract_address", socket.AF_UNIX, socket.SOCK_STREAM, f"\0{name}"),
        ):
            self._sockets[label] = each = stack.enter_context(socket.socket(family, kind))
            each.bind(address)
            each.setblocking(False)
            if kind == socket.SOCK_STREAM:
                each.listen()
        self.addresses = {label: repr(each.getsockname()) for label, each in self._sockets.items()}

    def tripped(self) -> list[str]:
        """Since the last look."""
        found = []
        for label, each in self._sockets.items():
            with suppress(BlockingIOError):
                while True:
                    if each.type == socket.SOCK_DGRAM:
                        each.recv(1)
                    else:
                        each.accept()[0].close()
                    found.append(label)
        return found
