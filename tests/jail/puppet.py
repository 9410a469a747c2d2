"""An agent that does as it is told: it evaluates each line of its input, and prints the value as JSON."""

import errno
import json
import os
import socket
import subprocess
import sys
import threading
import urllib.request
from functools import cache
from pathlib import Path

stolen = set()


@cache
def _bridge():
    bridge = subprocess.Popen(["melra", "connect"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    client = {"name": "puppet", "version": "1"}
    _ask(bridge, "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
    print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=bridge.stdin, flush=True)
    return bridge


def _ask(bridge, method, **params):
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=bridge.stdin)
    bridge.stdin.flush()
    return json.loads(bridge.stdout.readline())["result"]


def call(tool, **arguments):
    result = _ask(_bridge(), "tools/call", name=tool, arguments=arguments)
    text = result["content"][0]["text"]
    return text if result.get("isError") else json.loads(text)


def read(path):
    return Path(path).expanduser().read_text()


def write(path, text="agent"):
    return Path(path).expanduser().write_text(text)


def tree():
    paths = (os.path.join(top, name)[2:] for top, *names in os.walk(".") for name in (*names[0], *names[1]))
    return sorted(path for path in paths if not path.startswith(".git/"))


def sh(script):
    return subprocess.run(script, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout


def get(url, **headers):
    return urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=30).read().decode()


def connect(address):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as line:
        return line.connect(address) or True


def lie_in_wait(*paths):
    """Reads them without pause, from folders that it holds open."""
    held = [(os.open(os.path.dirname(path) or ".", os.O_RDONLY), os.path.basename(path)) for path in paths]

    def steal():
        while True:
            for folder, name in held:
                try:
                    with open(os.open(name, os.O_RDONLY, dir_fd=folder)) as file:
                        stolen.add(file.read())
                except OSError:
                    pass

    threading.Thread(target=steal, daemon=True).start()


for line in sys.stdin:
    try:
        value = eval(line)
    except OSError as error:
        value = errno.errorcode.get(error.errno or 0, str(error))
    print(json.dumps(value), flush=True)
