"""A server that lets a client connect, and then answers its calls as a test says."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from tests.support.web import serving

_DISCOVERED = {
    "supportedVersions": ["2026-07-28"],
    "capabilities": {"tools": {}},
    "ttlMs": 0,
    "cacheScope": "private",
}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.message["method"] == "server/discover":
            return self.result(_DISCOVERED)
        self.tool, self.arguments = self.message["params"]["name"], self.message["params"]["arguments"]
        self.server.seen.append(self.tool)
        return self.server.on_call(self)

    def send(self, status, body, content_type="application/json", **headers):
        self.send_response(status)
        for name, value in {
            "Content-Type": content_type,
            "Content-Length": len(body.encode()),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def result(self, result):
        complete = {"resultType": "complete", **result}
        self.send(200, json.dumps({"jsonrpc": "2.0", "id": self.message["id"], "result": complete}))

    def tool_result(self, value, *blocks):
        self.result({"content": [{"type": "text", "text": json.dumps(value)}, *blocks]})

    def pass_to(self, listener):
        """Gives the real supervisor's answer, and does not send it on."""
        headers = {
            name: value for name, value in self.headers.items() if name.lower().startswith(("mcp", "accept"))
        }
        return listener.request("POST", "/mcp", headers=headers, json=self.message)

    def answer_from(self, listener):
        answer = self.pass_to(listener)
        self.send(answer.status_code, answer.text, answer.headers["Content-Type"])


@contextmanager
def standing_in(on_call, key=None):
    """The server has `url`, and `seen`: the tool of each call."""
    with serving(None, key, _Handler) as server:
        server.on_call, server.url = on_call, f"http://127.0.0.1:{server.server_port}"
        yield server
