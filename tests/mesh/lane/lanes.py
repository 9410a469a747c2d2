"""Lanes in a real tmux, with no bridge: the test writes each lease and handoff, and does the typing."""

import json
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager

import psutil
import trio

from melra.contract.times import stamp
from melra.mesh.book import Book, find_mesh_home
from melra.mesh.records import Activity, AgentLease, Answer, Handoff
from melra.mesh.screens import read_screen
from melra.mesh.turns import fingerprint
from melra.store.store import open_store
from tests.mesh import agent
from tests.support.pause import eventually, has_ended
from tests.support.site import SYSTEM_PATH
from tests.support.tmux import Terminal

LANE = (sys.executable, "-P", "-X", "utf8", "-m", "melra.mesh.lane")


def with_scripted_agent(site):
    agent.install(site.folder / "programs" / "bin", "claude")
    site.extra_environment["PATH"] = f"{site.folder}/programs/bin:{SYSTEM_PATH}"
    return site


@contextmanager
def hosting(site, wrapper=()):
    """`wrapper` goes before the tmux server's command line."""
    with tempfile.TemporaryDirectory(prefix="melra-tmux-") as folder:
        host = Host(site, f"{folder}/socket")
        argv = [*wrapper, "tmux", "-u", "-f", "/dev/null", "-S", host.socket, "-D"]
        with subprocess.Popen(argv, env=host.environment, stdin=subprocess.DEVNULL) as server:
            try:
                eventually(host.is_up)
                yield host
            finally:
                started = psutil.Process(server.pid).children(recursive=True)
                host.tmux("kill-server")
                eventually(lambda: all(map(has_ended, started)))


class Host:
    def __init__(self, site, socket):
        self.site, self.socket = site, socket
        self.environment = {"LC_ALL": "C.UTF-8", **site.environment}
        self.tmux = Terminal(socket, self.environment).tmux
        self.mesh_home = find_mesh_home(self.environment)

    def is_up(self):
        try:
            return self.tmux("-N", "set", "-g", "remain-on-exit", "on") == ""
        except subprocess.CalledProcessError:
            return False

    def book(self, work, *, write=False):
        async def run():
            async with open_store(self.mesh_home, self.environment, create=True) as store:
                book = Book(store, str(self.site.workspace), "test")
                return await (book.write if write else book.read)(work)

        return trio.run(run)

    def put(self, record):
        return self.book(lambda page: page.put(record), write=True)

    def start(self, kind="claude", variables=(), **fields):
        usual = {"lease_type": "reviewer", "cwd": str(self.site.workspace), "server": self.socket}
        lease = AgentLease(
            lease_id=str(uuid.uuid4()),
            controller_id="test",
            purpose="test",
            agent_name="one",
            agent_kind=kind,
            state="provisioning",
            enforced=True,
            **usual | fields,
        )
        return Lane(self, self.put(lease), self.open(lease.cwd, *LANE, lease.key, variables=variables))

    def open(self, cwd, *argv, variables=()):
        size, argv = ("-x", "120", "-y", "40"), ("env", *variables, *argv)
        made = self.tmux("new-session", "-dP", "-F", "#{pane_id}", *size, "-c", str(cwd), *argv)
        return Pane(self, made.strip())


class Pane:
    def __init__(self, host, pane_id):
        self._tmux, self.id = host.tmux, pane_id
        self._buffer = host.site.folder / f"buffer{pane_id}"

    def tmux(self, verb, *arguments):
        return self._tmux(verb, "-t", self.id, *arguments)

    def told(self, name):
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def paste(self, text):
        self._buffer.write_text(text)
        self._tmux("load-buffer", "-b", self.id, str(self._buffer))
        self.tmux("paste-buffer", "-dpr", "-b", self.id)

    def reads(self, kind, reading):
        eventually(lambda: read_screen(kind, self.told("pane_title"), self.screen()) == reading, self.screen)


class Lane:
    def __init__(self, host, lease, pane):
        self.host, self.lease, self.pane = host, lease, pane
        self.home = host.mesh_home / "mesh" / "homes" / lease.key

    def find(self, kind, key):
        return self.host.book(lambda page: page.find(kind, key))

    @property
    def activity(self):
        return self.find(Activity, self.lease.key)

    def until(self, look):
        return eventually(look, lambda: f"{self.activity!r}\n{self.pane.screen()}")

    def reads(self, reading):
        self.pane.reads(self.lease.agent_kind, reading)
        return self

    def ended(self):
        return self.until(lambda: self.activity and self.activity.ended)

    def reserve(self, message):
        named = ("controller_id", "controller_lease_id", "task_id", "target", "pane_id", "agent_kind", "cwd")
        return self.host.put(
            Handoff(
                **dict.fromkeys(named, "test"),
                receipt_id=str(uuid.uuid4()),
                target_lease_id=self.lease.key,
                state="reserved",
                before_seq=0,
                created_at=stamp(),
                updated_at=stamp(),
                fingerprint=fingerprint(message),
            )
        ).key

    def send(self, message):
        """Gives the id of a handoff, once the prompt's hook has been matched to it."""
        receipt = self.reserve(message)
        self.pane.paste(message + " ")
        self.pane.press("Enter")
        self.until(lambda: self.find(Handoff, receipt).state != "reserved")
        return receipt

    def answer(self, receipt):
        return self.until(lambda: self.find(Answer, f"{self.lease.key}/{receipt}")).text

    def ask(self, message):
        return self.answer(self.send(message))

    def do(self, code):
        """The value of some Python in the scripted agent. An OSError comes back as its name."""
        answer = self.ask(f"do\n{code}")
        try:
            return json.loads(answer)
        except ValueError:
            return answer
