"""A server that notes each request and answers with the very bytes that a test gives it."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from tests.support.web import serving

HANG_UP, SILENCE = b"", None


def reply(body=b"", status=200, **headers):
    """A header that is None is left out."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    named = {"Content_Length": len(body), **headers}
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in named.items() if value is not None]
    return f"HTTP/1.1 {status} Status\r\n{''.join(lines)}\r\n".encode() + body


class _Scripted(BaseHTTPRequestHandler):
    def _handle(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.seen.append(seen)
        answer = self.server.replies.get(self.path, reply(b"ok"))
        if answer is SILENCE:
            self.rfile.read()
        else:
            self.wfile.write(answer)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _handle


@contextmanager
def scripted(key=None):
    """The server has `url`, `seen`, and `replies` by path. Any other path gets a 200."""
    with serving(None, key, _Scripted) as server:
        server.replies = {}
        server.url = f"http{'s' if key else ''}://one.localhost:{server.server_port}"
        yield server


def posts(server):
    return sum(each.method == "POST" for each in server.seen)


def matches(url, path="status", value=200, **fields):
    return {"type": "http_resource_matches", "url": url, "path": path, "value": value, **fields}
