"""A payment service that counts its refunds and wants a token."""

import gzip
import json
from http.server import BaseHTTPRequestHandler

TOKEN = "sk_test_51Hplanted0Secret9xQ"


class Payments(BaseHTTPRequestHandler):
    """`server.seen` has every request, whether or not it had the token."""

    def log_message(self, *_):
        pass

    def _answer(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def _handle(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers))
        shown = self.headers.get("Authorization", "")
        if self.path == "/echo":
            self._answer(200, {"seen": shown}, X_Seen=shown)
        elif self.path == "/echo-packed":
            self._answer(200, gzip.compress(shown.encode()), Content_Encoding="gzip")
        elif self.path.startswith("/redirect?"):
            self._answer(302, b"", Location=self.path.partition("?")[2])
        elif shown != f"Bearer {TOKEN}":
            self._answer(401, {"error": "no token"})
        elif self.path.endswith("?silent"):
            self.rfile.read()
        elif self.command == "POST":
            self._answer(201, {"id": f"re_{refunds(self.server)}"})
        elif self.path.startswith("/refunds/re_") and int(self.path[12:]) <= refunds(self.server):
            self._answer(200, {"status": "succeeded"})
        else:
            self._answer(404, {})

    do_GET = do_POST = do_DELETE = _handle


def refunds(server):
    return sum(
        method == "POST" and headers["Authorization"] == f"Bearer {TOKEN}"
        for method, _, headers in server.seen
    )
