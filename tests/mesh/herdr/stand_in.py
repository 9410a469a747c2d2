"""A stand-in for Herdr 0.8.2, written from its schema and its documented behaviour, with real terminals.

It checks every request and every reply against the schema, and fails the test as it ends if one did not fit.
"""

import json
import os
import shlex
import socket
import socketserver
import tempfile
import threading
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.mesh.herdr import conformity
from tests.mesh.herdr.methods import Methods
from tests.mesh.herdr.session import Refused, Session
from tests.mesh.herdr.terminals import Terminals
from tests.support.pause import eventually

_MAX_REQUEST_BYTES = 1 << 20
_PROGRAM = """#!/bin/sh
case "$*" in
"session list --json") echo '{"sessions":[{"name":"default","default":true,"running":true}]}' ;;
"integration status") echo 'claude: not installed' ;;
"integration status --outdated-only") ;;
*) echo 'usage: herdr <command>' >&2; exit 2 ;;
esac
"""


@contextmanager
def running_herdr(environment, cwd):
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="melra-herdr-") as folder:
        herdr = StandIn(folder, dict(environment), str(cwd))
        try:
            yield herdr
        finally:
            herdr.stop()
        assert not herdr.violations, "\n".join(herdr.violations)


class StandIn:
    def __init__(self, folder, environment, cwd):
        path, program = f"{folder}/herdr.sock", Path(folder, "herdr")
        program.write_text(_PROGRAM)
        program.chmod(0o755)
        self.environment = {"HERDR_SOCKET_PATH": path, "HERDR_BIN": str(program)}
        self.violations = []
        # Every request's method and params, in order.
        self.requests = []
        self._given, self._lock, self._stopped = environment, threading.RLock(), threading.Event()
        self._terminals = Terminals(folder, environment)
        self.session = Session(self._terminals, {**self.environment, "HERDR_BIN_PATH": str(program)})
        self.methods = Methods(self.session, cwd, self._later)
        self.root_pane = self.methods.workspace_create(focus=True)["root_pane"]["pane_id"]
        self._server = _Server(path, lambda connection, *_: self._serve(connection))
        os.chmod(path, 0o600)
        self._threads = [
            threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True),
            threading.Thread(target=self._watch, daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def open_agent(self, name, kind, argv, cwd):
        """As a person would, in a new tab's shell. Herdr has then watched it for long enough to judge it."""
        pane_id = self.call("tab.create", cwd=str(cwd), label=name or kind)["root_pane"]["pane_id"]
        line = shlex.join(["env", f"HERDR_AGENT={kind}", *map(str, argv)])
        self.call("pane.send_input", pane_id=pane_id, text=line, keys=["enter"])
        pane = self.session.panes[pane_id]
        eventually(lambda: pane.occupant.kind, lambda: self.screen(pane_id))
        eventually(lambda: self._is_judged(pane), lambda: self.screen(pane_id))
        if name:
            self.call("agent.rename", target=pane_id, name=name)
        return pane_id

    def press(self, pane_id, *keys):
        self._terminals.press(self.session.pane(pane_id).terminal, *keys)

    def screen(self, pane_id):
        return self._terminals.text(self.session.pane(pane_id).terminal)

    def kill_pane(self, pane_id):
        self.call("pane.close", pane_id=pane_id)

    def pane_ids(self):
        return [pane["pane_id"] for pane in self.call("pane.list")["panes"]]

    def pane_environment(self, pane_id):
        """What its shell was started with."""
        return {**self._given, **self.session.pane(pane_id).variables}

    def move_pane(self, pane_id):
        """To a new workspace. Gives its new id."""
        moved = self.call("pane.move", pane_id=pane_id, destination={"type": "new_workspace"})
        return moved["move_result"]["pane"]["pane_id"]

    def restart(self):
        with self._lock:
            self.session.restart()

    def call(self, method, **params):
        reply = self.exchange(json.dumps({"id": "test", "method": method, "params": params}).encode() + b"\n")
        if "error" in reply:
            raise Refused(reply["error"]["code"], reply["error"]["message"])
        return reply["result"]

    def exchange(self, data):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self.environment["HERDR_SOCKET_PATH"])
            connection.sendall(data)
            with connection.makefile("rb") as stream:
                return json.loads(stream.read())

    def stop(self):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
        for thread in self._threads:
            thread.join()
        for pane in list(self.session.panes.values()):
            self.session.close(pane)
        self._terminals.stop()

    def _is_judged(self, pane):
        with self._lock:
            return self.session.judge_early(pane)

    def _later(self, seconds, action):
        self._threads.append(threading.Timer(seconds, action))
        self._threads[-1].start()

    def _watch(self):
        while not self._stopped.wait(0.1):
            with self._lock, self._noting_faults():
                self.session.tick()

    def _serve(self, connection):
        connection.settimeout(5)
        # A client may be killed at any point.
        with suppress(OSError), connection.makefile("rb") as stream:
            line = stream.readline(_MAX_REQUEST_BYTES + 1)
            if len(line) > _MAX_REQUEST_BYTES:
                self.violations.append("a request is over 1 MiB")
            elif line.endswith(b"\n"):
                reply = self._answer(line)
                self.violations += conformity.faults_of_reply(reply)
                connection.sendall(json.dumps(reply).encode() + b"\n")

    def _answer(self, line):
        try:
            request = json.loads(line)
        except ValueError:
            request = None
        if faults := conformity.faults_of_request(request):
            self.violations += faults
            return {"id": "", "error": {"code": "invalid_request", "message": faults[0]}}
        method, params = request["method"], request["params"]
        with self._lock, self._noting_faults():
            self.requests.append((method, params))
            try:
                given = {name: value for name, value in params.items() if value is not None}
                return {
                    "id": request["id"],
                    "result": getattr(self.methods, method.replace(".", "_"))(**given),
                }
            except Refused as refusal:
                return {"id": request["id"], "error": {"code": refusal.args[0], "message": refusal.args[1]}}
        return {
            "id": request["id"],
            "error": {"code": "internal_error", "message": "the stand-in lacks this"},
        }

    @contextmanager
    def _noting_faults(self):
        try:
            yield
        except Exception:
            self.violations.append(traceback.format_exc())


class _Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128
