"""Real package managers and Git fetch from a loopback server, through the proxy."""

import hashlib
import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.installing import CHECKOUT, downloaded
from tests.support.site import SYSTEM_PATH, command, sh

pytestmark = pytest.mark.slow


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def tarball(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def python_index(site, web):
    [wheel] = downloaded("wheels").glob("idna-*.whl")
    put(web.root / "simple/idna" / wheel.name, wheel.read_bytes())
    return f"https://{web.host}/simple"


def pip(site, web):
    script = f"python3 -m venv .venv && .venv/bin/pip install -i {python_index(site, web)} idna"
    return script, ".venv/lib/*/site-packages/idna/core.py"


def uv(site, web):
    return f"uv pip install --target got --index-url {python_index(site, web)} idna", "got/idna/core.py"


def npm(site, web):
    about = {"name": "tiny", "version": "1.0.0"}
    put(web.root / "tiny.tgz", tarball({"package/package.json": json.dumps(about), "package/index.js": ""}))
    version = about | {"dist": {"tarball": f"https://{web.host}/tiny.tgz"}}
    put(
        web.root / "tiny",
        json.dumps({"name": "tiny", "versions": {"1.0.0": version}, "dist-tags": {"latest": "1.0.0"}}),
    )
    site.put("package.json", "{}")
    return f"npm install --registry https://{web.host} tiny", "node_modules/tiny/index.js"


def go(site, web):
    module = web.root / "tiny.invalid/tiny/@v"
    put(module / "v1.0.0.info", '{"Version": "v1.0.0"}')
    put(module / "v1.0.0.mod", "module tiny.invalid/tiny\n")
    with zipfile.ZipFile(module / "v1.0.0.zip", "w") as archive:
        archive.writestr("tiny.invalid/tiny@v1.0.0/tiny.go", "package tiny\n")
    script = f"go mod init a; GOPROXY=https://{web.host} GONOSUMDB=* go mod download tiny.invalid/tiny@v1.0.0"
    return f"{script} && cp ~/go/pkg/mod/tiny.invalid/*/tiny.go .", "tiny.go"


def published(site, web, name, members):
    source = site.folder / name
    for path, text in members.items():
        put(source / path, text)
    for arguments in (
        ["init"],
        ["add", "."],
        ["commit", "-m", "first"],
        ["clone", "--bare", ".", web.root / name],
    ):
        site.git(*arguments, cwd=source)
    site.git("update-server-info", cwd=web.root / name)
    return f"https://{web.host}/{name}"


def git(site, web):
    return f"git clone {published(site, web, 'tiny', {'a': 'x'})} /tmp/clone && cp /tmp/clone/a .", "a"


def cargo(site, web):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n[lib]\npath = "lib.rs"\n'
    crate = put(
        web.root / "crates/tiny/1.0.0/download",
        tarball({"tiny-1.0.0/Cargo.toml": manifest.format("tiny"), "tiny-1.0.0/lib.rs": ""}),
    )
    entry = {
        "name": "tiny",
        "vers": "1.0.0",
        "deps": [],
        "features": {},
        "cksum": hashlib.sha256(crate.read_bytes()).hexdigest(),
    }
    index = {"config.json": json.dumps({"dl": f"https://{web.host}/crates"}), "ti/ny/tiny": json.dumps(entry)}
    site.put(
        "Cargo.toml", manifest.format("a") + '[dependencies]\ntiny = { version = "1", registry = "own" }\n'
    )
    site.put("lib.rs")
    # An index in Git, since Debian's cargo is too old for the other kind.
    variables = (
        f"CARGO_NET_GIT_FETCH_WITH_CLI=true CARGO_REGISTRIES_OWN_INDEX={published(site, web, 'index', index)}"
    )
    return (
        f"{variables} cargo fetch && cp $CARGO_HOME/registry/cache/*/tiny-1.0.0.crate .",
        "tiny-1.0.0.crate",
    )


@pytest.mark.parametrize("tool", [pip, uv, npm, go, git, cargo])
async def test_it_fetches_with_its_host_and_not_without(site, web, tool):
    tools = site.folder / "tools"
    tools.mkdir()
    (tools / "uv").symlink_to(shutil.which("uv") or downloaded("../bin/uv").resolve())
    # Go and Rust are often installed apart from the system's programs.
    site.extra_environment["PATH"] = os.pathsep.join([str(tools), SYSTEM_PATH, os.environ["PATH"]])
    site.extra_environment["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    script, fetched = tool(site, web)
    async with site.kernel() as agent:
        assert (await agent.do(sh(script, timeoutMs=120_000)))["output"]["exitCode"] != 0
        assert web.secure.seen == []
        done = await agent.ok(sh(script, hosts=[web.host], timeoutMs=120_000))
    assert list(site.workspace.glob(fetched))
    assert [each["host"] for each in done["receipt"]["network"]["hosts"]] == [web.host]


@pytest.mark.parametrize("secure", [True, False])
async def test_curl_fetches_and_so_does_node_or_the_result_says_why_not(site, web, secure):
    node = Path(shutil.which("node", path=f"{CHECKOUT}/.tools/clients/bin:{os.environ['PATH']}")).resolve()
    site.extra_environment["PATH"] = os.pathsep.join([str(node.parent), SYSTEM_PATH])
    host = web.host if secure else web.plain_host
    url = f"{'https' if secure else 'http'}://{host}/a"
    # Some versions ask for a tunnel even for plain HTTP, and others get the refusal as a response.
    show = "r => r.ok ? r.text().then(console.log) : process.exit(1)"
    code = f"console.log(process.versions.node); fetch('{url}').then({show})"
    async with site.kernel() as agent:
        assert (await agent.ok(command("curl", "-fsS", url, hosts=[host])))["output"]["stdout"] == "hello"
        output = (await agent.do(command("node", "-e", code, hosts=[host])))["output"]
        refused = (await agent.do(command("node", "-e", code, hosts=["two.localhost"])))["output"]
    version, *fetched = output["stdout"].split()
    major, minor, _ = map(int, version.split("."))
    if major >= 24 or (major == 22 and minor >= 21):
        assert fetched == ["hello"], output
        assert [each["fix"] for each in refused["blocked"]] == [f"Run it again with {host!r} in `hosts`."]
    else:
        assert ["Node 22.21" in each["fix"] for each in output["blocked"]] == [True]
