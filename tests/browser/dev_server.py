"""A small site to run as a job: sign in, upload a note, and download it in capitals."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

SIGN_IN = """<form method=post action=/login><label>Name <input name=name></label>
<label>Password <input type=password name=password></label><button>Sign in</button></form>"""
HOME = """<h1>Hello, ann</h1><input type=file aria-label=Note
onchange="fetch('/note', {method: 'POST', body: files[0]})
.then(() => document.body.insertAdjacentHTML('beforeend', '<a href=/note>Export</a>'))">"""
notes = []


class Site(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Type": "text/html"} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.headers.get("Cookie") != "user=ann":
            self.reply(200, SIGN_IN.encode())
        elif self.path == "/note":
            self.reply(200, notes[-1].upper(), Content_Disposition="attachment; filename=note.html")
        else:
            self.reply(200, HOME.encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/note":
            notes.append(body)
            self.reply(204)
        elif parse_qs(body.decode()) == {"name": ["ann"], "password": ["correct horse"]}:
            self.reply(303, Location="/home", Set_Cookie="user=ann")
        else:
            self.reply(403)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Site)
    print("ready", flush=True)
    server.serve_forever()
