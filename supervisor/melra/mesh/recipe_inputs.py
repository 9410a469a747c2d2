"""What the bootstraps of a project with no gate file are given: its locks, and the hosts to fetch from."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from melra.contract.errors import MelraError
from melra.gate import locks
from melra.mesh.checkouts import Opened

_ENTRY = re.compile(r"[^=\s]+==[^=\s]+( ?;.+?)?( --hash=sha256:[0-9a-f]{64})+")
_ADDRESS = re.compile(r"""^(?:(?:@[\w.-]+:)?registry=|[\w-]*url = )(.*)""", re.MULTILINE)


async def python_lock(opened: Opened, base: str, path: str) -> str:
    """Its entries, one to a line."""
    content = (await opened.file(path, base)).content
    if content is None or content != (await opened.file(path)).content:
        fix = "Only a lock that the base has, unchanged and reached through no link, is installed."
        raise locks.refusal(path, "is not a file that is the same in the worktree and in the base", fix)
    text = locks.text_of(path, content)
    pinned = locks.pinned_requirements(path, text)
    # The gate's own reading passes over options and local paths, which these locks may not have.
    has_more = re.search(r"^[ \t]*(\.|-(?!-hash=))", text, re.MULTILINE)
    if has_more or not pinned or not all(map(_ENTRY.fullmatch, pinned.splitlines())):
        fix = "Make it with `uv pip compile --generate-hashes`."
        raise locks.refusal(path, "must hold `name==version` entries with SHA-256 hashes, and no more", fix)
    return pinned


async def python_version(opened: Opened) -> list[str]:
    """Flags for the wheels that the worktree's own environment takes. Its Python is not run to ask."""
    settings = (await opened.file(".venv/pyvenv.cfg")).content or b""
    found = re.search(rb"^version(?:_info)? *= *(3\.\d{1,2})\b", settings, re.MULTILINE)
    return ["--python-version", found[1].decode()] if found else []


def mirrors_in(files: Mapping[str, bytes], name: str) -> list[str]:
    """The registries that one of the user's settings files names. A project's files have no say."""
    text = "".join(content.decode(errors="replace") for path, content in files.items() if path.endswith(name))
    hosts = []
    for address in re.findall(r"https?://[^\s\"',]+", " ".join(_ADDRESS.findall(text))):
        with suppress(ValueError):
            hosts.append(urlsplit(address).netloc)
    return hosts


class AsItIs:
    """A worktree, committed or not, for the gate's npm bootstrap."""

    def __init__(self, opened: Opened, base: str) -> None:
        self._opened, self._base = opened, base

    async def read(self, path: str) -> bytes | None:
        return (await self._opened.file(path)).content

    async def has(self, path: str) -> bool:
        """What an earlier install left does not count."""
        return (await self._opened.file(path, self._base)).exists

    async def named(self, *names: str) -> list[str]:
        raise MelraError("gate_bootstrap_failed", "Only npm's bootstrap reads a worktree.", "Report this.")

    async def moved(self) -> list[str]:
        """npm is given only what was read."""
        return []
