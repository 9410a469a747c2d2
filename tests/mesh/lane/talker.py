"""A model for a conversation with a real client. The last cue in a request decides what it does.

`SAY-n` is answered with `speech(n)`, `WAIT-n` never, and `FAIL-n` with an error. `READ-n` first has MELRA
read a file. Run it as a module, in a network namespace: its argument is the client's name.
"""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.clients_real import model
from tests.clients_real.clients import CLIENTS

READ_FILE = "notes.md"
_CUE = re.compile(rb"(SAY|WAIT|FAIL|READ)-(\d+)")


def speech(lines):
    """It ends by quoting dialogs, which must not be taken for real ones."""
    dialogs = "Do you want to proceed?\n❯ 1. Yes\n› 1. Yes\n● 1. Allow once\nenter to confirm · esc to cancel"
    return "".join(f"Line {number} of the answer, naïve 🙂\n" for number in range(lines)) + dialogs


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["Content-Length"])), self.path.partition("?")[0]
        api = next((api for ending, api in model.APIS.items() if path.endswith(ending)), None)
        if api is None:
            return self.send_error(404)
        request, client, call = json.loads(body), CLIENTS[sys.argv[1]], None
        # A request with no tools is the client's own, for a title or a summary.
        cue, number = _CUE.findall(body)[-1] if api.tools(request) and _CUE.search(body) else (b"", b"")
        if cue == b"WAIT":
            threading.Event().wait()
        if cue == b"FAIL":
            return self.send_error(400)
        answer = speech(int(number)) if cue == b"SAY" else model.LAST_WORD
        if cue == b"READ" and (results := api.results(request)):
            answer = results[-1]
        elif cue == b"READ":
            call = client.call(client.prefix + "read_file", {"path": READ_FILE})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api.events(call, len(body)):
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = json.dumps(event).replace(json.dumps(model.LAST_WORD), json.dumps(answer))
            self.wfile.write(f"{name}data: {data}\n\n".encode())
        return None


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", model.PORT), _Handler) as server:
        print("listening", flush=True)
        server.serve_forever()
