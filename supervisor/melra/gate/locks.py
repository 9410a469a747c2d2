"""A lock file comes with the change. It may name packages, and nothing that would run code."""

import json
import os
import re
import tomllib

from melra.contract.canonical import JsonObject
from melra.contract.documents import decode_text
from melra.contract.errors import MelraError

_PINNED = re.compile(
    r"[A-Za-z0-9][\w.-]* ?(\[[\w., -]*\] ?)?===? ?\w[\w.!+-]*( ?;[\w .'\"()<>=!~*,+-]+)?", re.ASCII
)
_HASH = re.compile(r"[= ]sha(256|384|512):[0-9a-fA-F]{64,128}")
# What exporters add: where they resolved from, and the project itself. The gate chooses the one, and has
# the other.
_LEFT_OUT = re.compile(
    r"(-i|-f|--(extra-)?index-url|--find-links|--trusted-host|--only-binary)[ =].*"
    r"|--(prefer-binary|require-hashes|no-index|pre)|(-e (file:)?)?\.(/\S*)?( ;.*)?"
)
_INTEGRITY = re.compile(r"(sha(1|256|384|512)-[A-Za-z0-9+/]{27,86}={0,2} ?)+")
# npm takes some https addresses for repositories, and builds what it finds there.
_DOWNLOAD = re.compile(r"https?://(?!(www\.)?(github\.com|gitlab\.com|bitbucket\.org)/[^/]+/[^/]+/?$)[^#]+")
_VERSION = re.compile(r"\d[\w.+-]*")
MAX_WORKSPACES = 1000


def refusal(path: str, what: str, fix: str) -> MelraError:
    return MelraError("gate_lock_refused", f"{path!r} {what}.", fix)


def text_of(path: str, content: bytes) -> str:
    try:
        return decode_text(content)
    except UnicodeDecodeError:
        # A comment can be in any encoding, and no package's name is other than ASCII.
        if path.endswith(".txt"):
            return content.decode("latin-1")
        raise refusal(path, "is not text", "Make it again.") from None


def pinned_requirements(path: str, text: str) -> str:
    """The entries alone, one to a line. An option in the file could turn source builds back on."""
    lines = (re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip() for line in re.split(r"\r\n?|\n", text))
    joined = "".join(f"{line[:-1]} " if line.endswith("\\") else f"{line}\n" for line in lines)
    entries = (" ".join(each.split()) for each in joined.split("\n"))
    wanted = [each for each in entries if each and not _LEFT_OUT.fullmatch(each)]
    for entry in wanted:
        package, *hashes = entry.split(" --hash")
        # pip takes a word that starts with a dash for an option.
        is_plain = " -" not in package and _PINNED.fullmatch(package)
        if not (is_plain and hashes and all(map(_HASH.fullmatch, hashes))):
            shown = re.sub(r"(?<=://)[^/]*@", "", entry[:1000])[:80]
            raise refusal(
                path,
                f"has {shown!r}, which is not `name==version` with hashes",
                "Make one whole file with `uv pip compile --generate-hashes`, `pip-compile "
                "--generate-hashes --allow-unsafe` or `poetry export`, with no Git or URL dependency.",
            )
    return "".join(f"{entry}\n" for entry in wanted)


def npm_packages(path: str, text: str) -> dict[str, JsonObject]:
    """Checks the lock. Gives the entries of the project's own packages, by their folders in the tree."""
    try:
        packages = dict(json.loads(text)["packages"])
        entries = {"": JsonObject()} | {str(key): dict(value) for key, value in packages.items()}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise refusal(path, "is not an npm lock of version 2 or 3", "Make it with npm 7 or later.") from None
    own = {key: entry for key, entry in entries.items() if "node_modules" not in key.split("/")}
    if len(own) > MAX_WORKSPACES:
        raise refusal(path, f"has over {MAX_WORKSPACES:,} workspaces", "The gate takes no more.")
    folders = {key: os.path.normpath(os.path.join(os.path.dirname(path), key)) for key in own}
    for key, entry in entries.items():
        owner, source = f"/{key}/".partition("/node_modules/")[0][1:].rstrip("/"), entry.get("resolved")
        is_plain = key.isprintable() and "\\" not in key and (not key or os.path.normpath(key) == key)
        target = str(source or "") if entry.get("link") else owner
        places = (folders.get(owner, "/"), folders.get(target, "/"))
        if not is_plain or any(each.split("/")[0] in ("", "..") for each in places):
            fix = "Make it again with npm, with no `file:` dependency outside the repository."
            raise refusal(path, f"has {key[:80]!r}, which leads outside the project's packages", fix)
        if not (not source if key in own else entry.get("link") or _is_checked(key, entry)):
            fix = "Use a version from the registry. Installing from Git or a file runs the package's code."
            raise refusal(path, f"has {key[:80]!r}, which is not a download with a checksum", fix)
    return {folders[key]: entry for key, entry in own.items()}


def _is_checked(key: str, entry: JsonObject) -> bool:
    has_checksum = bool(_INTEGRITY.fullmatch(str(entry.get("integrity"))))
    if source := entry.get("resolved"):
        return has_checksum and bool(_DOWNLOAD.fullmatch(str(source)))
    # It comes inside another package, whose checksum covers it.
    is_bundled = bool(entry.get("inBundle")) and key.split("/").count("node_modules") > 1
    return (has_checksum or is_bundled) and bool(_VERSION.fullmatch(str(entry.get("version"))))


def require_cargo_checksums(path: str, text: str) -> None:
    try:
        packages = [dict(each) for each in tomllib.loads(text).get("package", ())]
    except (ValueError, TypeError, RecursionError):
        raise refusal(path, "is not a Cargo lock", "Run `cargo generate-lockfile`.") from None
    for package in packages:
        source, name = str(package.get("source", "")), str(package.get("name"))[:80]
        if source.startswith("git+") and not re.fullmatch(r"git\+https://.*#[0-9a-f]{40}", source):
            fix = "Give its repository's https:// address in Cargo.toml, and run `cargo update`."
            raise refusal(path, f"has {name!r}, which is not a commit that is fetched over HTTPS", fix)
        if source and not source.startswith("git+") and not package.get("checksum"):
            raise refusal(path, f"has {name!r} with no checksum", "Make it again with Cargo 1.41 or later.")
