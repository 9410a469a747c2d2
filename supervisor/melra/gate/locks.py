"""A lock file comes with the change. It may name packages, and nothing that would run code."""

import json
import re
import tomllib

from melra.contract.documents import decode_text
from melra.contract.errors import MelraError

_PINNED = re.compile(
    r"[A-Za-z0-9][\w.-]*(?:\[[\w.,\s-]*\])?\s*==\s*[\w.!+-]+(?:\s*;[\w\s.'\"()<>=!~*,+-]+?)?"
    r"(?P<hashes>(?:\s+--hash[= ]sha(?:256|384|512):[0-9a-f]{64,128})+)",
    re.ASCII,
)
_MAX_ENTRY_CHARS = 100_000


def refusal(path: str, what: str, fix: str) -> MelraError:
    return MelraError("gate_lock_refused", f"{path!r} {what}.", fix)


def text_of(path: str, content: bytes) -> str:
    try:
        return decode_text(content)
    except UnicodeDecodeError:
        raise refusal(path, "is not text", "Make it again.") from None


def pinned_requirements(path: str, text: str) -> str:
    """The entries alone, one to a line. An option in the file could turn source builds back on."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    entries = [
        " ".join(each.split()) for each in re.sub(r"\\\n", " ", "\n".join(lines)).split("\n") if each.strip()
    ]
    for entry in entries:
        found = _PINNED.fullmatch(entry) if len(entry) <= _MAX_ENTRY_CHARS else None
        if found is None or " -" in entry[: found.start("hashes")].replace(";", "; "):
            raise refusal(
                path,
                f"has {entry[:80]!r}, which is not `name==version` with hashes",
                "Make it with `uv pip compile --generate-hashes`, or `pip-compile --generate-hashes "
                "--no-emit-index-url`, and with no local, Git or URL dependency.",
            )
    return "".join(f"{entry}\n" for entry in entries)


def npm_workspaces(path: str, text: str) -> list[str]:
    """Checks the lock, and gives the folders of the project's own packages."""
    try:
        packages = dict(json.loads(text)["packages"])
        entries = {str(key): dict(value) for key, value in packages.items()}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise refusal(path, "is not an npm lock of version 2 or 3", "Make it with npm 7 or later.") from None
    for key, entry in entries.items():
        parts, source = key.split("/"), str(entry.get("resolved", ""))
        is_installed = "node_modules" in parts[:-1]
        if ".." in parts or key.startswith("/") or "\\" in key or (source and not is_installed):
            raise refusal(path, f"would put {key[:80]!r} outside node_modules", "Make it again with npm.")
        is_own = not is_installed or entry.get("link") or entry.get("inBundle")
        is_fetched = source.startswith(("https://", "http://")) or (
            not source and _is_version(entry.get("version"))
        )
        if not is_own and not (is_fetched and entry.get("integrity")):
            fix = "Use a version from the registry. Installing from Git or a file runs the package's code."
            raise refusal(path, f"has {key[:80]!r}, which is not a download with a checksum", fix)
    return [key for key in entries if key and "node_modules" not in key.split("/")]


def _is_version(version: object) -> bool:
    return isinstance(version, str) and re.fullmatch(r"\d[\w.+-]*", version) is not None


def require_cargo_checksums(path: str, text: str) -> None:
    try:
        packages = [dict(each) for each in tomllib.loads(text).get("package", ())]
    except (ValueError, TypeError, RecursionError):
        raise refusal(path, "is not a Cargo lock", "Run `cargo generate-lockfile`.") from None
    for package in packages:
        source = str(package.get("source", ""))
        if source and not (package.get("checksum") or re.fullmatch(r"git\+https://.*#[0-9a-f]{40}", source)):
            name = str(package.get("name"))[:80]
            raise refusal(
                path, f"has {name!r} with no checksum or commit", "Make it again with Cargo 1.41 or later."
            )
