"""A failure that the sandbox caused says so, in the words of real tools; another does not."""

import pytest

from tests.support.site import sh

FETCH = "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])'"
CRATE = '[package]\nname = "a"\nversion = "1.0.0"\n[lib]\npath = "a.rs"\n[dependencies]\nabsent = "1"\n'
FAILURES = {
    f"{FETCH} https://packages.invalid": "the network",
    "git clone https://packages.invalid/a": "the network",
    "npm install --registry https://packages.invalid absent": "the network",
    "cargo build": "the network",
    "go mod init a; go get packages.invalid/absent": "the network",
    "go mod init a; GOPROXY=https://packages.invalid go get packages.invalid/absent": "the network",
    "go mod init a; GOPROXY=http://127.0.0.1:9 go get packages.invalid/a": "servers outside this command",
    f"{FETCH} http://127.0.0.1:9": "servers outside this command",
    "mkdir /usr/local/new": "a write to a read-only path",
    "cat .env": "the hidden '.env'",
    "cat /opt/kit/data": "/opt/kit/data, if it exists: it is outside the sandbox",
    "cat /tmp/earlier.log": "/tmp/earlier.log, if it was made outside this command",
    "git status": "the repository, if it lies above the workspace",
    "unshare --user true": "namespaces and tracing",
    "git init -q; git -c user.name=a -c user.email=a@a.invalid commit -S --allow-empty -m a": (
        "the user's signing keys"
    ),
    "cat absent $PWD/absent /usr/share/absent": None,
    "cat $(mktemp -u)": None,
    "echo GET /api/users not found; false": None,
    "echo Could not resolve host": None,
}


@pytest.mark.parametrize("script", FAILURES)
async def test_a_failure_names_what_was_blocked(user, site, script):
    user.use_real_toolchains()
    site.put("Cargo.toml", CRATE)
    site.put("a.rs")
    site.put(".env", "KEY=1")
    async with site.kernel() as agent:
        output = (await agent.do(sh(script)))["output"]
    named = [each["what"] for each in output.get("blocked", [])]
    assert named == list(filter(None, [FAILURES[script]])), output


@pytest.mark.parametrize("folder", [".config/kit", ".cache/kit"])
async def test_doing_what_the_hint_says_mends_the_failure(user, site, folder):
    data = user.put(f"{folder}/data", "found")
    async with site.kernel() as agent:
        [hint] = (await agent.do(sh(f"cat ~/{folder}/data")))["output"]["blocked"]
    assert hint["what"].startswith(f"~/{folder}/data,")
    assert "`sandbox.readOnly`" in hint["fix"]
    site.use_preset("coding", sandbox={"readOnly": [str(data.parent)]})
    assert await user.inside(f"cat ~/{folder}/data") == "found"
