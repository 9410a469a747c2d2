"""`melra serve` on a socket or a port, and the official client to it."""

import json
import signal
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2

from tests.support.site import MELRA, SYSTEM_PATH

TOKEN = "a-token-that-the-operator-chose"


def until(look, seconds=60):
    """What `look` gives, once that is true."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


@contextmanager
def socket_folder():
    """Short enough for a socket's path, and open for other users to enter."""
    with tempfile.TemporaryDirectory(prefix="melra-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@contextmanager
def listening(site, transport="socket", *flags, path=None, **environment):
    """`transport` is "socket" or "http". The harness tools are on, and the token is TOKEN."""
    with socket_folder() as folder:
        listener = Listener(site, transport, flags, path or folder / "melra.sock", environment)
        try:
            listener.start()
            yield listener
        finally:
            listener.stop()


class Listener:
    def __init__(self, site, transport, flags, path, environment):
        self.site = site
        self.path = path if transport == "socket" else None
        self.url = "http://localhost"
        self.token = TOKEN
        self.process = None
        where = ["--socket", path] if self.path else ["--http", "--port", "0"]
        self._argv = [MELRA, "serve", *map(str, [*where, *flags]), "--log-format", "json"]
        self._environment = {"MELRA_HARNESS_TOOLS": "1", "MELRA_HTTP_TOKEN": TOKEN}
        self._environment |= site.environment | environment

    def start(self):
        """Again, too, after `stop`."""
        with tempfile.NamedTemporaryFile(dir=self.site.folder, suffix=".log", delete=False) as log:
            self.log = Path(log.name)
            self.process = subprocess.Popen(
                self._argv, env=self._environment, stdin=subprocess.DEVNULL, stderr=log
            )
        until(lambda: self.events("started") or self.process.poll() is not None)
        assert self.events("started"), self.log.read_text()
        self.url = self.events("started")[0].get("url", self.url)
        self.token = next(
            (each["token"] for each in self.events("token")), self._environment["MELRA_HTTP_TOKEN"]
        )

    def stop(self, how=signal.SIGTERM):
        """Gives the exit code."""
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def events(self, name=None):
        lines = self.log.read_text().split("\n")[:-1]
        logged = [json.loads(line) for line in lines if line.startswith("{")]
        return [each for each in logged if name in (None, each.get("event"))]

    def request(self, method, path, *, token=True, headers=(), **options):
        """`token` is the listener's if True, and left out if None."""
        token = self.token if token is True else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | dict(headers)
        # There is no TLS here, and loading the system's certificates costs 0.1 s each time.
        transport = httpx2.HTTPTransport(uds=self.path and str(self.path), verify=False)
        with httpx2.Client(transport=transport, timeout=60, trust_env=False) as client:
            return client.request(method, self.url + path, headers=headers, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    @asynccontextmanager
    async def mcp(self, mode="auto", *, bridged=False, **options):
        """The official client: by Streamable HTTP, or `bridged` through `melra connect`."""
        from mcp import Client, StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        if bridged:
            environment = {"PATH": SYSTEM_PATH, "MELRA_HTTP_TOKEN": self.token}
            arguments = ["connect", "--socket", str(self.path)]
            server = StdioServerParameters(command=MELRA, args=arguments, env=environment)
            async with Client(server, mode=mode, **options) as client:
                yield client
            return
        async with (
            httpx2.AsyncClient(
                transport=httpx2.AsyncHTTPTransport(uds=self.path and str(self.path)),
                headers={"Authorization": f"Bearer {self.token}"},
                timeout=120,
                trust_env=False,
            ) as http,
            Client(
                streamable_http_client(f"{self.url}/mcp", http_client=http), mode=mode, **options
            ) as client,
        ):
            yield client
