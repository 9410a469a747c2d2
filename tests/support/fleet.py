"""Several hosts, which are homes with one database, and what stands around them."""

import json
import select
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from tests.support.records import new_site
from tests.support.web import serving

FLEET_KEY = "F" * 42 + "A"
# The product has no switch for these. They are set before the modules that derive others from them load.
_HASTY = """
import sys
from datetime import timedelta
from melra.store import leases
from melra.store.postgres import database
leases.LEASE_TIME = timedelta(seconds=float(sys.argv.pop(1)))
database.STALL_SECONDS = 2
exec(sys.argv.pop(1))
from melra.cli.main import main
main()
"""


class Fleet:
    """Its hosts have their workspaces at one path, which is one workspace only for those of one `site`."""

    def __init__(self, folder, database):
        self.folder, self.database = folder, database
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        self.processes = []

    def host(self, name, site=None, preset="coding", **policy):
        host = new_site(self.folder / name)
        host.workspace = self.workspace
        host.use_preset(preset, allowLocalhost=True, allowedDomains=["localhost"], **policy)
        return self.join(host, site)

    def join(self, host, site=None):
        host.database = self.database
        host.extra_environment |= {"MELRA_PAYLOAD_KEY": FLEET_KEY} | ({"MELRA_SITE": site} if site else {})
        return host

    def start(self, host, *arguments, lease_seconds=30, prelude=""):
        """`melra`, with what it prints in files that `said` reads."""
        argv = [sys.executable, "-Pc", _HASTY, str(lease_seconds), prelude, *map(str, arguments)]
        with (host.folder / "stdout").open("a") as stdout, (host.folder / "stderr").open("a") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            self.processes.append(subprocess.Popen(argv, env=host.environment, **streams))
        return self.processes[-1]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


def said(host, stream="stderr"):
    return (host.folder / stream).read_text()


def printed(host, *arguments, **options):
    done = host.cli(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def complaint(host, *arguments, **options):
    done = host.cli(*arguments, **options)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr


class _Counting(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.seen.append(self.path)
        if self.path.startswith("/slow"):
            self.server.released.wait()
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@contextmanager
def target():
    """Counts what is posted to it. It answers `/slow…` once it is `released`."""
    with serving(None, handler=_Counting) as server:
        server.url, server.released = f"http://localhost:{server.server_port}", threading.Event()
        server.counts = lambda: Counter(server.seen)
        try:
            yield server
        finally:
            server.released.set()


class Relay:
    """Stands before the database, and can cut the connection on either side of a commit."""

    def __init__(self, database):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = database.server.port
        self.url = database.url_at(self._listener.getsockname()[1])
        self.round_trips = 0
        self._commits_left, self._goes_through = 0, False
        threading.Thread(target=self._accept, daemon=True).start()

    def lose(self, number, *, goes_through):
        """The answer to the commit with this number, counted from now. 0 is none."""
        self._commits_left, self._goes_through = number, goes_through

    @property
    def has_lost_one(self):
        return self._commits_left <= 0

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                self.round_trips += source is client
                if source is client and data.endswith(b"COMMIT\0"):
                    self._commits_left -= 1
                    if self._commits_left == 0:
                        if self._goes_through:
                            server.sendall(data)
                            server.recv(1 << 20)
                        return
                (server if source is client else client).sendall(data)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
