"""An effect uses a secret that it never holds."""

import base64
import itertools
import json
import os
import random
from contextlib import suppress
from urllib.parse import quote

import psutil
import pytest

from melra.policy.hosts import hosts_of
from melra_executors.masking import Mask
from tests.support.payments import TOKEN, Payments, refunds
from tests.support.records import chain, ending, new_site, tasks, until
from tests.support.sandboxes import is_running
from tests.support.site import call, file, http, request, sh
from tests.support.supervisors import open_supervisors, wait_until
from tests.support.web import make_authority, serving


def confirmed(payments):
    url = payments.url + "/refunds/{{json.id}}"
    return [{"type": "http_resource_matches", "url": url, "path": "json.status", "value": "succeeded"}]


def with_token(payments, script, *other_hosts):
    return sh(script, hosts=[payments.host, *other_hosts], credentials=["pay"])


def tokens(server):
    return [headers.get_all("Authorization") for _, _, headers in server.seen]


def refusals(done):
    return [each["code"] for each in done["receipt"]["network"]["refused"]]


async def test_a_refund_is_posted_with_the_token_and_confirmed_by_a_second_request(site, payments):
    refund = http(f"{payments.url}/refunds", "POST", content="{}", headers={"authorization": "Bearer mine"})
    async with site.kernel() as agent:
        planned = await agent.plan(refund, requiredEvidence=confirmed(payments))
        assert (planned["status"], payments.server.seen) == ("awaiting_approval", [])
        done = await agent.execute(planned)
    assert (ending(done), done["output"]["credentials"]) == (("verified_success", None), ["pay"])
    assert [(each["passed"], each["strength"]) for each in done["receipt"]["evidence"]] == [
        (True, "independent")
    ]
    assert [seen[:2] for seen in payments.server.seen] == [("POST", "/refunds"), ("GET", "/refunds/re_1")]
    assert tokens(payments.server) == [[f"Bearer {TOKEN}"]] * 2


@pytest.mark.slow
def test_with_the_supervisor_killed_at_each_step_the_server_never_counts_two(site, payments):
    refund = request(
        http(f"{payments.url}/refunds", "POST"), requiredEvidence=confirmed(payments), idempotencyKey="one"
    )
    endings = set()
    with open_supervisors() as supervisors:
        for step in itertools.count(1):
            payments.server.seen.clear()
            fresh = new_site(site.folder / str(step))
            fresh.extra_environment = site.extra_environment
            (fresh.folder / "policy.json").write_text((site.folder / "policy.json").read_text())
            killed = supervisors.run(fresh, refund, at=step)
            wait_until(lambda: not supervisors.living())
            supervisors.run(fresh, refund, executes=2)
            [task] = tasks(fresh)
            endings.add((task["status"], refunds(payments.server)))
            assert len(chain(fresh, "receipt")) == 1
            if not killed.signalled_at:
                break
    assert endings == {("verified_success", 1), ("recovery_required", 0), ("recovery_required", 1)}


async def test_a_command_sees_a_placeholder_and_has_the_token_only_by_asking(site, payments):
    script = f'curl -s -d "" -H "Authorization: Bearer $PAY_TOKEN" {payments.url}/refunds; echo " $PAY_TOKEN"'
    async with site.kernel() as agent:
        without = await agent.ok(sh(script, hosts=[payments.host]))
        planned = await agent.plan(with_token(payments, script))
        done = await agent.execute(planned)
    assert without["output"]["stdout"] == '{"error": "no token"} \n'
    assert planned["status"] == "awaiting_approval"
    assert done["output"]["stdout"] == '{"id": "re_1"} melra-placeholder\n'


async def test_the_approver_and_the_record_name_the_credential(site, payments):
    async with site.mcp() as client:
        asked = await call(client, "http_request", url=f"{payments.url}/refunds", method="POST")
        assert (asked["status"], asked["credentials"]) == ("approval_required", ["pay"])
        await call(client, "approve", taskId=asked["taskId"], phrase=asked["phrase"])
    assert chain(site, "receipt")[0]["footprint"]["credentials"] == ["pay"]


async def test_another_host_gets_no_token_and_keeps_its_own_tls(site, web, payments):
    script = f"curl -fsSLv '{payments.url}/redirect?https://{web.host}/a' 2>&1 | grep -e issuer: -e ^hello"
    async with site.kernel() as agent:
        done = await agent.ok(with_token(payments, script, web.host))
    issuers = [line.partition("CN=")[2] for line in done["output"]["stdout"].splitlines()[:2]]
    assert issuers == ["MELRA authority for one effect", "authority"]
    assert (tokens(payments.server), tokens(web.secure)) == ([[f"Bearer {TOKEN}"]], [None])


@pytest.mark.parametrize(
    "trick",
    ["-H 'Host: two.localhost'", "-H 'Host: one.localhost:1'", "--request-target https://two.localhost/"],
)
async def test_a_request_for_another_host_in_the_tunnel_is_not_sent(site, payments, trick):
    async with site.kernel() as agent:
        done = await agent.do(with_token(payments, f"curl -fsS {trick} {payments.url}/echo"))
        assert (refusals(done), payments.server.seen) == (["destination_host_mismatch"], [])
        await agent.ok(with_token(payments, f"curl -fsS {payments.url}/echo"))


@pytest.mark.parametrize(
    ("flags", "path"),
    [
        ("-X DELETE", "/refunds/a"),
        ("-d ''", "/payouts"),
        ("-d '' --path-as-is", "/refunds/%2e%2e/payouts"),
        ("-d '' --request-target '/refunds#'", "/"),
    ],
)
async def test_a_capability_holds_for_each_request_of_a_command(site, payments, flags, path):
    payments.use({"capability": f"http.post:{payments.url}/refunds*"})
    allowed = f"curl -fsS -d '' -H 'X_HTTP_Method_Override: DELETE' {payments.url}/refunds"
    async with site.kernel() as agent:
        done = await agent.do(with_token(payments, f"{allowed}; curl -fsS {flags} {payments.url}{path}"))
        direct = await agent.plan(http(f"{payments.url}/payouts", "POST"))
    assert refusals(done) == ["credential_capability_not_covered:pay"]
    assert "credential_capability_not_covered:pay" in json.dumps(direct)
    [(_, sent_path, headers)] = payments.server.seen
    assert (sent_path, headers["X_HTTP_Method_Override"]) == ("/refunds", None)


async def test_the_real_server_is_verified_whatever_the_command_accepts(site, payments):
    fetch = with_token(payments, f"curl -kfsS {payments.url}/echo")
    async with site.kernel() as agent:
        await agent.ok(fetch)
    (site.folder / "stranger").mkdir()
    site.extra_environment = {
        "PAY_TOKEN": TOKEN,
        "SSL_CERT_FILE": str(make_authority(site.folder / "stranger")[0]),
    }
    async with site.kernel() as agent:
        done = await agent.do(fetch)
    assert (refusals(done), len(payments.server.seen)) == (["destination_tls_failed"], 1)


def _write(path, content=TOKEN, mode=0o600):
    path.write_bytes(content.encode())
    path.chmod(mode)
    return path


def _link(site):
    (site.folder / "link").symlink_to(_write(site.folder / "token"))
    return site.folder / "link"


SOURCES = {
    None: lambda site: _write(site.folder / "token", f"\ufeff{TOKEN}\r\n"),
    "source_missing": lambda site: site.folder / "nothing",
    "file_empty": lambda site: _write(site.folder / "token", "\n"),
    "file_permissions_too_open": lambda site: _write(site.folder / "token", mode=0o644),
    "file_must_not_be_symlink": _link,
    "file_not_regular_file": lambda site: site.user_home,
    "invalid": lambda site: _write(site.folder / "token", f"{TOKEN}\nX-More: 1"),
}


@pytest.mark.parametrize("fault", SOURCES)
async def test_a_secrets_file_is_used_only_if_it_is_sound(site, payments, fault):
    payments.use({"source": {"file": str(SOURCES[fault](site))}})
    async with site.kernel() as agent:
        done = await agent.do(http(f"{payments.url}/refunds", "POST"))
    expected = ("failed", f"credential_{fault}:pay") if fault else ("verified_success", None)
    assert (ending(done), refunds(payments.server)) == (expected, int(not fault))


def test_a_secrets_file_in_the_workspace_stops_melra_before_anything_can_read_it(site, payments):
    read = request(file("read", "token"))
    _write(site.workspace / "token")
    assert site.cli("run", stdin=read).returncode == 0
    payments.use({"source": {"file": str(site.workspace / "token")}})
    assert "credential_file_exposed:pay" in site.cli("run", stdin=read).stderr


async def test_each_request_gets_the_credential_that_covers_it(site, payments):
    def credential(variable, capability):
        inject = {"header": "Authorization", "scheme": "Bearer"}
        return {
            "source": {"env": variable},
            "inject": inject,
            "hosts": ["*.localhost"],
            "capability": capability,
        }

    site.extra_environment["READER"] = "only-for-reading"
    credentials = {"read": credential("READER", "http.get:*"), "pay": credential("PAY_TOKEN", "*/refunds")}
    site.use_preset("ci", allowLocalhost=True, allowedDomains=["localhost"], credentials=credentials)
    script = (
        f"curl -s {payments.url}/echo; curl -sd '' {payments.url}/refunds; curl -s {payments.url}/refunds"
    )
    async with site.kernel() as agent:
        done = await agent.ok(sh(script, hosts=[payments.host], credentials=["read", "pay"]))
        assert (await agent.ok(http(f"{payments.url}/echo")))["output"]["credentials"] == ["read"]
    assert tokens(payments.server)[:2] == [["Bearer only-for-reading"], [f"Bearer {TOKEN}"]]
    assert refusals(done) == ["credential_ambiguous"]


@pytest.mark.parametrize("secret", [f"{TOKEN}:X", f"example:{TOKEN}"])
async def test_either_half_of_a_basic_secret_is_masked_and_other_text_is_not(site, web, payments, secret):
    site.extra_environment["PAY_TOKEN"] = secret
    payments.use({"inject": {"header": "Authorization", "scheme": "Basic"}, "hosts": [web.plain_host]})
    (web.root / "a").write_text(f"example text {TOKEN}")
    async with site.kernel() as agent:
        done = await agent.ok(
            sh(f"curl -s http://{web.plain_host}/a", hosts=[web.plain_host], credentials=["pay"])
        )
    assert done["output"]["stdout"] == "example text " + "*" * len(TOKEN)
    assert tokens(web.plain) == [[f"Basic {base64.b64encode(secret.encode()).decode()}"]]


async def test_a_job_that_takes_a_credentials_port_is_not_given_the_secret(site, payments):
    with serving(None, handler=Payments) as real:
        port = real.server_port
        payments.use({"hosts": [f"one.localhost:{port}"]})
        fetch = sh(
            f"curl -fsS http://one.localhost:{port}/echo",
            hosts=[f"one.localhost:{port}"],
            credentials=["pay"],
        )
        async with site.kernel() as agent:
            await agent.ok(fetch)
    async with site.kernel() as agent, site.kernel() as other:
        await other.ok(sh(f"exec python3 -m http.server {port}", action="start", ports=[port]))
        done = await agent.do(fetch)
    assert (tokens(real), refusals(done)) == ([[f"Bearer {TOKEN}"]], ["credential_host_is_a_job"])


async def test_a_reply_that_comes_before_a_large_upload_has_ended_is_passed_on(site, payments):
    script = (
        f"head -c 30000000 /dev/zero > /tmp/a; curl -so /dev/null -w %{{http_code}} -T /tmp/a {payments.url}/"
    )
    async with site.kernel() as agent:
        assert (await agent.do(with_token(payments, script)))["output"]["stdout"] == "501"


@pytest.mark.parametrize(
    ("glob", "host", "covered"),
    [
        ("A.example.", "a.example", ["a.example"]),
        ("a.example:443", "a.example", ["a.example:443"]),
        ("a.example:443", "a.example:8443", []),
        ("@npm", "registry.npmjs.org", ["registry.npmjs.org"]),
        ("*.a.example", "*.a.example", []),
        ("a.example", "b.a.example", []),
    ],
)
def test_which_hosts_a_credential_is_for(glob, host, covered):
    assert hosts_of([glob], [host]) == covered


def _holds_token(data):
    return any(form in data for form in (TOKEN.encode(), base64.b64encode(TOKEN.encode())[:-4]))


def _memory(process):
    with open(f"/proc/{process.pid}/maps") as maps, open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
        for line in maps:
            if line.split()[1].startswith("rw"):
                first, last = (int(each, 16) for each in line.split()[0].split("-"))
                with suppress(OSError):
                    yield os.pread(memory.fileno(), last - first, first)


# Everything that a command can read of its processes and its own folders, where masking cannot reach it.
HOARD = """
curl -isS {url}/echo {url}/echo-packed > echoed
cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > processes
find ~ /tmp /run -xdev -maxdepth 1 -type f -exec cat {{}} + > folders
cat echoed
"""


async def test_no_secret_is_left_anywhere_though_the_server_echoes_it(site, payments):
    payments.use(preset="ci")
    hoard = with_token(payments, HOARD.format(url=payments.url))
    runs = [site.cli("run", stdin=request(http(payments.url + path))) for path in ("/echo", "/echo-packed")]
    async with site.kernel() as agent:
        results = [await agent.ok(hoard)]
    async with site.mcp() as client:
        results.append(await call(client, "http_request", url=f"{payments.url}/echo"))
    runs += [site.cli("export", "--all"), site.cli("doctor"), site.cli("tasks")]
    assert tokens(payments.server) == [[f"Bearer {TOKEN}"]] * 5
    assert results[0]["output"]["stdout"].count("Bearer " + "*" * len(TOKEN)) == 3
    assert b"PAY_TOKEN=melra-placeholder" in (site.workspace / "processes").read_bytes()
    assert b"BEGIN CERTIFICATE" in (folders := (site.workspace / "folders").read_bytes())
    assert b"PRIVATE KEY" not in folders
    kept = {path: path.read_bytes() for path in site.folder.rglob("*") if path.is_file()}
    assert [path for path, data in kept.items() if _holds_token(data)] == []
    assert not _holds_token(json.dumps([results, [run.stdout + run.stderr for run in runs]]).encode())


async def test_only_the_proxy_has_the_secret_and_it_ends_with_the_effect(site, payments):
    job = with_token(payments, f"curl -fsS {payments.url}/echo; exec sleep 600") | {"action": "start"}
    async with site.kernel() as agent:
        started = await agent.ok(job)
        await until(lambda: payments.server.seen)
        holders, proxies = set(), []
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            # Only root may read the memory of an executor or a proxy.
            with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError, PermissionError):
                words = " ".join(process.cmdline())
                assert not _holds_token(words.encode())
                if "melra_executors.proxy" in words:
                    proxies.append(process)
                elif any(map(_holds_token, _memory(process))):
                    holders.add(words)
        assert holders == {" ".join(psutil.Process().cmdline())} and proxies
        await agent.ok({"kind": "terminal", "action": "stop", "jobId": started["output"]["jobId"]})
        await until(lambda: not any(map(is_running, proxies)))


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_is_masked_however_it_is_spelt_and_wherever_the_stream_is_cut(seed):
    chance, secret = random.Random(seed), 'sk/live+"9f3Kq0 Zx7'
    packed = base64.b64encode(b"x" * seed + secret.encode() + b"yyy").decode()
    forms = [secret, json.dumps(secret), quote(secret, safe=""), secret.encode().hex().upper(), packed]
    text, mask, out, at = " | ".join(forms).encode(), Mask([secret]), b"", 0
    while at < len(text):
        size = chance.randint(1, 30)
        out, at = out + mask.feed(text[at : at + size]), at + size
    out += mask.rest()
    assert len(out) == len(text)
    assert [part.count("*") >= len(secret) for part in out.decode().split(" | ")] == [True] * len(forms)


def test_a_secret_that_holds_another_is_masked_whole_wherever_the_stream_is_cut():
    secrets = ["a-long-name-of-a-user:4711", "a-long-name-of-a-user"]
    text = f"<{secrets[0]}> and more that is no secret at all".encode()
    for cut in range(len(text)):
        mask = Mask(secrets)
        out = mask.feed(text[:cut]) + mask.feed(text[cut:]) + mask.rest()
        assert out == text.replace(secrets[0].encode(), b"*" * len(secrets[0]))


def test_where_a_reply_is_cut_says_nothing_of_the_secret_and_whole_lines_flow():
    right, wrong = (Mask([TOKEN]).feed(b"data: 1\n\n" + guess) for guess in (TOKEN[:5].encode(), b"~~~~~"))
    assert right == wrong == b"data: 1\n\n"


@pytest.mark.parametrize(
    ("grant", "path", "sent"),
    [
        ({}, "/refunds/{{size}}", 1),
        ({}, "/echo", 0),
        ({"maxOperations": 5}, "/refunds/{{size}}", 0),
        ({}, "/refunds/%{{size}}e%{{size}}e/echo", 0),
    ],
)
async def test_a_verifier_gets_no_further_than_the_grants(site, payments, grant, path, sent):
    site.put("a", "ab")
    reads = {"id": "files", "capability": "file.*", "effects": ["read"]}
    gets = {
        "id": "gets",
        "capability": "http.get",
        "effects": ["read"],
        "target": f"{payments.url}/refunds/*",
    }
    payments.use(preset="ci", capabilities=[reads, gets | grant])
    check = {"type": "http_resource_matches", "url": payments.url + path, "path": "status", "value": 200}
    async with site.kernel() as agent:
        planned = await agent.plan(file("read", "a"), requiredEvidence=[check])
        if planned["status"] != "policy_blocked":
            await agent.execute(planned)
    assert len(payments.server.seen) == sent


async def test_a_resend_in_another_spelling_is_still_a_resend(site, payments):
    url = f"{payments.url}/refunds?silent"
    async with site.kernel() as agent:
        await agent.do(http(url, "POST", headers={"X-Trace": "1"}, timeoutMs=3000))
        again = await agent.do(http(url.replace("one.", "ONE.") + "#a", "POST", headers={"x-trace": "2"}))
        assert (again["task"]["status"], refunds(payments.server)) == ("policy_blocked", 1)
        await agent.ok(http(f"{payments.url}/refunds", "POST"))


async def test_a_request_that_its_client_abandons_is_ended_at_the_server(site, payments):
    ended = []

    class Silent(Payments):
        def do_GET(self):
            ended.append(self.rfile.read())

    with serving(None, handler=Silent) as server:
        host = f"one.localhost:{server.server_port}"
        async with site.kernel() as agent:
            await agent.ok(sh(f"curl -m 2 http://{host}/; exec sleep 600", action="start", hosts=[host]))
            await until(lambda: ended)
    assert ended == [b""]
