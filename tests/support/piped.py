"""`melra serve` on bare pipes, for what no well-behaved client would send."""

import json
import subprocess
from contextlib import contextmanager

from tests.support.site import MELRA

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def message(method, params=None, **envelope):
    return json.dumps({"jsonrpc": "2.0", **envelope, "method": method, "params": params or {}}).encode()


def tool_call(tool, arguments):
    return message("tools/call", {"name": tool, "arguments": arguments}, id=7)


def result_of(reply):
    assert not reply["result"].get("isError"), reply
    return json.loads(reply["result"]["content"][0]["text"])


@contextmanager
def piped(site):
    environment = {"MELRA_HARNESS_TOOLS": "1", **site.environment}
    log = site.folder / "stderr.txt"
    with (
        log.open("wb") as stderr,
        subprocess.Popen(
            [MELRA, "serve"], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
        ) as process,
    ):
        try:
            server = Piped(site, process)
            server.ask(message("initialize", HELLO, id=0))
            server.send(message("notifications/initialized"))
            yield server
        finally:
            process.kill()
    assert "Traceback" not in log.read_text(), log.read_text()


class Piped:
    def __init__(self, site, process):
        self.site = site
        self.process = process

    def send(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, line):
        self.send(line)
        return self.receive()

    def call(self, tool, **arguments):
        return result_of(self.ask(tool_call(tool, arguments)))
