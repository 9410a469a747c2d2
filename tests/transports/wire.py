"""MCP and HTTP spelt out, for what the official client would not send."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

from melra_executors import bridge
from tests.support.listening import TOKEN
from tests.support.site import SYSTEM_PATH

JSON = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


def rpc(method, number=None, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({} if number is None else {"id": number})


def tool(number, name, **arguments):
    return rpc("tools/call", number, name=name, arguments=arguments)


def initialize(**capabilities):
    client = {"name": "test", "version": "1"}
    return rpc("initialize", 0, protocolVersion="2025-11-25", capabilities=capabilities, clientInfo=client)


def text_of(reply):
    return reply["result"]["content"][0]["text"]


def dial(listener):
    if not listener.path:
        return socket.create_connection(("127.0.0.1", int(listener.url.rpartition(":")[2])), timeout=60)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    connection.connect(str(listener.path))
    return connection


def metric(listener, name):
    lines = listener.get("/metrics").text.splitlines()
    return next((float(line.split()[-1]) for line in lines if line.startswith(f"melra_{name} ")), 0)


def open_now(listener, kind):
    return metric(listener, f'open{{kind="{kind}"}}')


class Bridged:
    def __init__(self, process):
        self.process = process

    def send(self, *messages):
        for each in messages:
            self.process.stdin.write((each if isinstance(each, bytes) else json.dumps(each).encode()) + b"\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, message):
        self.send(message)
        return self.receive()

    def greet(self, **capabilities):
        assert "result" in (reply := self.ask(initialize(**capabilities))), reply
        self.send(rpc("notifications/initialized"))
        return self

    def call(self, name, **arguments):
        reply = self.ask(tool(1, name, **arguments))
        assert not reply["result"].get("isError"), reply
        return json.loads(text_of(reply))


@contextmanager
def bridged(path, *flags, token=TOKEN, program=(sys.executable, "-I", "-S", bridge.__file__)):
    """The bridge as a lone script, with no packages at hand."""
    argv = [*program, "--socket", path, *flags]
    environment = {"PATH": SYSTEM_PATH, "MELRA_HTTP_TOKEN": token}
    with subprocess.Popen(
        argv, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/"
    ) as process:
        try:
            yield Bridged(process)
        finally:
            process.kill()
