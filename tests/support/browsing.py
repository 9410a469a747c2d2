"""Pages on loopback, and one supervisor with its browser for all the tests of a module."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import psutil

from melra.effects.browser.settings import load_browser_settings
from tests.support.served import approving, served
from tests.support.site import SYSTEM_PATH, Site
from tests.support.web import serving

# Quicker than the default, for pages that have nothing to wait for.
BRISK = {"settleQuietMs": 25}


def browser(action, **fields):
    return {"kind": "browser", "action": action, **fields}


def chromium():
    """The program that MELRA would run."""
    return str(load_browser_settings({"PATH": SYSTEM_PATH}, Path("/nonexistent"), []).program)


def chromium_processes(kind=None):
    """Below this process: those of a kind such as `renderer`, or else the browsers themselves."""
    found = []
    for each in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            line = " ".join(each.cmdline())
            is_first = "--remote-debugging-pipe" in line and each.name() != each.parent().name()
            if f"--type={kind}" in line if kind else is_first and "--type=" not in line:
                found.append(each)
    return found


class _Routes(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.body))
        route = self.server.routes.get(self.path.partition("?")[0], (404, {}, "missing"))
        route = route(self) if callable(route) else route
        status, headers, body = route if isinstance(route, tuple) else (200, {}, route)
        self.send_response(status)
        for name, value in ({"Content-Type": "text/html; charset=utf-8"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else body.encode())

    do_GET = do_POST = answer


class Pages:
    """A route is HTML, or (status, headers, body), or a function from the request to either."""

    def __init__(self, server, scheme, name):
        self.routes = server.routes = {}
        self.seen = server.seen
        self.host = f"{name}:{server.server_port}"
        self.origin = f"{scheme}://{self.host}"
        self._numbering = threading.Lock()

    def add(self, route):
        """Returns its URL."""
        with self._numbering:
            path = f"/page{len(self.routes)}"
            self.routes[path] = route
        return self.origin + path

    def asked_for(self, start):
        return [each for each in self.seen if each[1].startswith(start)]


@contextmanager
def pages(name="localhost", key=None):
    with serving(None, key, _Routes) as server:
        yield Pages(server, "https" if key else "http", name)


def browsing_site(folder, preset="ci", **keys):
    """Under `ci` nothing asks. The policy lists only this machine, so no page can lead off it."""
    site = Site(folder)
    site.use_preset(preset, **{"allowLocalhost": True, "allowedDomains": ["localhost", "127.0.0.1"]} | keys)
    return site


@contextmanager
def browsing(site):
    with served(site) as mcp:
        yield Browsing(mcp)


class Browsing:
    """Acts through `melra_plan` and `melra_execute`, and agrees to whatever is asked. `mcp` has the rest."""

    def __init__(self, mcp):
        self.mcp = mcp
        self.site = mcp.site
        # Those that followed the last result.
        self.images = []

    def plan(self, action, evidence=(), **fields):
        return self.mcp.plan(browser(action, **BRISK | fields), requiredEvidence=list(evidence))

    def finish(self, task):
        result = self.mcp.start("melra_execute", **approving(task), waitMs=240_000).result()
        assert not result.is_error, result.content
        done, self.images = json.loads(result.content[0].text), result.content[1:]
        assert done["task"]["status"] not in ("running", "verifying"), done
        return done

    def do(self, action, evidence=(), **fields):
        """All that `melra_execute` gives."""
        return self.finish(self.plan(action, evidence, **fields))

    def ok(self, action, evidence=(), **fields):
        """The output of an action that must be verified."""
        done = self.do(action, evidence, **fields)
        assert done["task"]["status"] == "verified_success", done["task"]
        return done["output"]

    def refusal(self, action, **fields):
        """The code with which it was blocked, or failed."""
        task = self.do(action, **fields)["task"]
        assert task["status"] in ("policy_blocked", "failed"), task
        return task.get("error") or task["policyDecision"]["reason"]


def ref(output, name, role=None):
    """A target, by the reference of the one element with that name."""
    [found] = [each for each in output["elements"] if each["name"] == name and role in (None, each["role"])]
    return {"ref": found["selector"].removeprefix("aria-ref=")}


def shows(text):
    return {"type": "page_contains", "text": text}
