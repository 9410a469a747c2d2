"""Git pushes to a real `git http-backend` with a token that it never holds."""

import base64
import json
import random
import subprocess
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from tests.support.site import SYSTEM_PATH, command, sh
from tests.support.web import serving

pytestmark = pytest.mark.slow

PASSWORD = "planted0Push9Secret"
BASIC = base64.b64encode(f"robot:{PASSWORD}".encode()).decode()


class _Forge(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def _backend(self, body):
        path, _, query = self.path.partition("?")
        environment = {
            "PATH": SYSTEM_PATH,
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "robot",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=environment, capture_output=True)
        head, _, reply = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, reply

    def do_GET(self):
        body = self._body()
        self.server.seen.append((self.command, self.path, self.headers))
        status, headers, reply = 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        if self.headers.get_all("Authorization") == [f"Basic {BASIC}"]:
            status, headers, reply = self._backend(body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(reply))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_GET


@pytest.fixture
def forge(site, web):
    site.git("init", "--bare", web.root / "repo.git")
    # More than Git's buffer, so that the push is chunked.
    site.put("large", random.Random(0).randbytes(3 << 19))
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
        site.git(*arguments)
    with serving(None, web.key, _Forge) as server:
        server.root, host = web.root, f"one.localhost:{server.server_port}"
        credential = {
            "source": {"env": "FORGE_TOKEN"},
            "inject": {"header": "Authorization", "scheme": "Basic"},
            "hosts": [host],
        }
        site.extra_environment["FORGE_TOKEN"] = f"robot:{PASSWORD}"
        site.use_preset(
            "coding", allowLocalhost=True, allowedDomains=["localhost"], credentials={"forge": credential}
        )
        yield SimpleNamespace(server=server, host=host, bare=web.root / "repo.git")


def push(forge, **fields):
    return command("git", "push", "-u", "origin", "main", hosts=[forge.host], **fields)


@pytest.mark.parametrize(
    "remote",
    [
        "https://{}/repo.git",
        "git@one.localhost:repo.git",
        "ssh://git@one.localhost/repo.git",
        "ssh://git@one.localhost:22/repo.git",
    ],
)
async def test_a_push_needs_the_credential_and_records_its_upstream(site, forge, remote):
    site.git("remote", "add", "origin", remote := remote.format(forge.host))
    async with site.kernel() as agent:
        without = await agent.do(push(forge))
        assert (without["output"]["exitCode"], site.git("branch", cwd=forge.bare)) == (128, "")
        assert "`credentials`" in without["output"]["blocked"][0]["fix"]
        assert {headers["Authorization"] for *_, headers in forge.server.seen} == {None}
        task = await agent.plan(push(forge, credentials=["forge"]))
        assert task["policyDecision"]["reason"] == "credential_used"
        done = await agent.execute(task)
    assert done["task"]["status"] == "verified_success", done
    head = site.git("rev-parse", "main")
    assert site.git("rev-parse", "main", cwd=forge.bare) == site.git("rev-parse", "main@{upstream}") == head
    assert "chunked" in [headers["Transfer-Encoding"] for *_, headers in forge.server.seen]
    config = (site.workspace / ".git/config").read_text()
    assert '[branch "main"]' in config and f"url = {remote}\n" in config
    assert not any(secret in config + json.dumps(done) for secret in (PASSWORD, BASIC))


async def test_a_clone_in_ssh_form_arrives_whole_and_keeps_its_remote(site, forge):
    site.git("push", forge.bare, "main")
    script = (
        "git clone -q git@one.localhost:repo.git /tmp/c && cmp large /tmp/c/large && cat /tmp/c/.git/config"
    )
    async with site.kernel() as agent:
        done = await agent.ok(sh(script, hosts=[forge.host], credentials=["forge"]))
    assert "url = git@one.localhost:repo.git\n" in done["output"]["stdout"]


async def test_with_no_sandbox_the_result_says_that_no_credential_was_added(site, forge):
    site.git("remote", "add", "origin", f"https://{forge.host}/repo.git")
    variables = {"GIT_TERMINAL_PROMPT": "0", "GIT_SSL_CAINFO": site.extra_environment["GIT_SSL_CAINFO"]}
    async with site.kernel(unsafe_local=True) as agent:
        done = await agent.do(push(forge, credentials=["forge"], env=variables))
    assert "`credentials`" in done["output"]["blocked"][0]["what"]
