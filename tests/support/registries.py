"""One server on loopback that stands in for PyPI, npm, crates.io and Go's proxy."""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import zipfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.egress.test_tools import put, tarball
from tests.support.gates import Project
from tests.support.installing import downloaded
from tests.support.site import SYSTEM_PATH, sh
from tests.support.web import _Files, make_authority, serving

_TRUSTING = (
    *("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"),
    *("GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE"),
)
CRATE = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def sha256(content):
    return hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()


def go_hash(members):
    listing = "".join(f"{sha256(members[name])}  {name}\n" for name in sorted(members))
    return f"h1:{base64.b64encode(bytes.fromhex(sha256(listing))).decode()}"


def equipped(folder, kind=Project):
    """A project whose user has the real toolchains."""
    project = kind(folder)
    (tools := folder / "tools").mkdir()
    (tools / "uv").symlink_to(shutil.which("uv") or downloaded("../bin/uv").resolve())
    others = [os.path.dirname(shutil.which(name)) for name in ("cargo", "go")]
    project.extra_environment |= {
        "PATH": os.pathsep.join([str(tools), SYSTEM_PATH, *others]),
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
    }
    return project


class _FilesAndGit(_Files):
    """Cargo's own Git speaks only the smart protocol."""

    def do_GET(self):
        if not self.path.endswith("?service=git-upload-pack"):
            return super().do_GET()
        return self._answer("advertisement", b"001e# service=git-upload-pack\n0000", b"", "--advertise-refs")

    def do_POST(self):
        self._answer("result", b"", self.rfile.read(int(self.headers["Content-Length"])))

    def _answer(self, kind, start, asked, *flags):
        argv = [
            "git",
            "upload-pack",
            "--stateless-rpc",
            *flags,
            Path(self.directory, self.path.split("/")[1]),
        ]
        body = (
            start + subprocess.run(argv, input=asked, env={"PATH": SYSTEM_PATH}, capture_output=True).stdout
        )
        self.send_response(200)
        self.send_header("Content-Type", f"application/x-git-upload-pack-{kind}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Registry:
    def __init__(self, project, root, server):
        self.project, self.root, self.server = project, root, server
        self.host = f"one.localhost:{server.server_port}"
        self.url = f"https://{self.host}"
        # A shell command that leaves a mark here if it runs with the network open.
        self.trap = f"curl -s {self.url}/trap"

    @property
    def asked(self):
        return [path for _, path, _ in self.server.seen]

    async def plainly(self, script):
        """As an agent's command with this host, and none of a bootstrap's care."""
        async with self.project.kernel() as agent:
            return (await agent.do(sh(script, hosts=[self.host], timeoutMs=120_000)))["output"]

    def python_file(self, name, filename, content):
        """Gives its line for a requirements file."""
        put(self.root / "simple" / name / filename, content)
        link = f'<!DOCTYPE html><a href="{filename}#sha256={sha256(content)}">{filename}</a>'
        put(self.root / "simple" / name / "index.html", link)
        return f"{name}==1.0 --hash=sha256:{sha256(content)}\n"

    def wheel(self, name, members):
        about = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        members = members | {f"{name}-1.0.dist-info/{each}": text for each, text in about.items()}
        return self.python_file(name, f"{name}-1.0-py3-none-any.whl", zipped(members))

    def npm_package(self, name, code, **about):
        """Gives its entry for a lock, which names the public registry as real ones do."""
        about = json.dumps({"name": name, "version": "1.0.0", **about})
        packed = tarball({"package/package.json": about, "package/index.js": code})
        put(self.root / (path := f"{name}/-/{name}-1.0.0.tgz"), packed)
        return {
            "version": "1.0.0",
            "resolved": f"https://registry.npmjs.org/{path}",
            "integrity": f"sha512-{base64.b64encode(hashlib.sha512(packed).digest()).decode()}",
        }

    def repository(self, name, members):
        """Gives its commit."""
        for path, text in members.items():
            put(self.root / name / path, text)
        for arguments in (["init"], ["add", "."], ["commit", "-m", "First"], ["rev-parse", "HEAD"]):
            said = self.project.git(*arguments, cwd=self.root / name)
        return said.strip()

    def crate(self, members):
        """Publishes `tiny`, and gives the lock of a package `adder` that uses it."""
        members = {"Cargo.toml": CRATE.format("tiny"), **members}
        packed = tarball({f"tiny-1.0.0/{name}": text for name, text in members.items()})
        put(self.root / "crates/tiny/1.0.0/download", packed)
        entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(packed)}
        # In Git, since Debian's cargo is too old for the other kind of index.
        self.repository(
            "index",
            {"config.json": json.dumps({"dl": f"{self.url}/crates"}), "ti/ny/tiny": json.dumps(entry)},
        )
        return (
            'version = 3\n\n[[package]]\nname = "adder"\nversion = "1.0.0"\ndependencies = [\n "tiny",\n]\n\n'
            '[[package]]\nname = "tiny"\nversion = "1.0.0"\n'
            'source = "registry+https://github.com/rust-lang/crates.io-index"\n'
            f'checksum = "{sha256(packed)}"\n'
        )

    def go_module(self, version="v1.0.0", number=1):
        """Gives the go.mod and go.sum of a module that uses it."""
        name = "tiny.invalid/tiny"
        manifest = f"module {name}\n"
        members = {f"{name}@{version}/tiny.go": f"package tiny\n\nconst N = {number}\n"}
        put(self.root / f"go/{name}/@v/{version}.info", json.dumps({"Version": version}))
        put(self.root / f"go/{name}/@v/{version}.mod", manifest)
        put(self.root / f"go/{name}/@v/{version}.zip", zipped(members))
        return {
            "go.mod": f"module a.invalid/a\n\ngo 1.19\n\nrequire {name} {version}\n",
            "go.sum": f"{name} {version} {go_hash(members)}\n"
            f"{name} {version}/go.mod {go_hash({'go.mod': manifest})}\n",
        }


@contextmanager
def mirrored(project):
    """The user's settings name it as every tool's mirror."""
    (root := project.folder / "www").mkdir()
    authority, key = make_authority(project.folder)
    project.use_preset("coding", allowLocalhost=True, allowedDomains=["localhost"])
    with serving(root, key, partial(_FilesAndGit, directory=root)) as server:
        registry, home = Registry(project, root, server), project.user_home
        project.extra_environment |= dict.fromkeys(_TRUSTING, str(authority))
        put(home / ".config/pip/pip.conf", f"[global]\nindex-url = {registry.url}/simple\n")
        put(home / ".npmrc", f"registry={registry.url}/\n")
        put(home / ".config/go/env", f"GOPROXY={registry.url}/go\n")
        put(
            home / ".cargo/config.toml",
            f'source.crates-io.replace-with = "own"\nsource.own.registry = "{registry.url}/index"\n',
        )
        yield registry


def gate_file(kind, lock, script, hosts=(), more=""):
    return (
        f'[checks.test]\nargv = ["sh", "-c", {json.dumps(script)}]\n'
        f'[bootstraps.own]\nkind = "{kind}"\nlock = "{lock}"\nhosts = {json.dumps(list(hosts))}\n{more}'
    )
