"""When a command fails, say what the sandbox kept from it, and how to ask for that.

The kernel does not report what a namespace lacks, so these are read from the command's own words.
None depends on whether a path exists outside, which would let a command probe the host.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from melra.contract.canonical import JsonObject
from melra.contract.effect import Footprint
from melra.sandbox.backend import PRIVATE_HOME
from melra.toolchains.finding import Toolchains
from melra_executors.failure import printable

_READ_CHARS = 8000
_NO_NETWORK = re.compile(
    r"Could(?: not|n't) resolve (?:host|proxy)|Temporary failure in name resolution|Name or service not known"
    r"|[Nn]etwork is unreachable|EAI_AGAIN|ENOTFOUND|ENETUNREACH|UnknownHostException|Unknown host|dns error"
    r"|dial (?:tcp|udp)|No address associated with hostname"
)
_NO_LISTENER = re.compile(r"Connection refused|ECONNREFUSED|(?:Failed|Couldn't) (?:to )?connect to")
_READ_ONLY = re.compile(r"[Rr]ead-only file system|EROFS")
_NO_MEMORY = re.compile(
    r"MemoryError|Cannot allocate memory|[Oo]ut of memory|AddressSanitizer failed to allocate"
)
_NO_NAMESPACES = re.compile(r"unshare.*not permitted|No usable sandbox|new namespace|ptrace.*not permitted")
_MISSING = re.compile(r"No such file|ENOENT|not found|does not exist|[Cc]annot find|no such file")
_ABSOLUTE = re.compile(r"(?<![\w./:~-])(?:/[\w.@+-]+){2,}")
_PRIVATE = ("/tmp/", "/var/tmp/", "/dev/", "/proc/")


@dataclass(frozen=True)
class View:
    """What the command was and was not given."""

    footprint: Footprint
    hidden: Sequence[str]
    toolchains: Toolchains
    is_job: bool


def blocked(view: View, argv: Sequence[str], streams: Sequence[str]) -> list[JsonObject]:
    said = "\n".join(text[:_READ_CHARS] + "\n" + text[_READ_CHARS:][-_READ_CHARS:] for text in streams)
    return [{"what": what, "fix": fix} for what, fix in _reasons(view, " ".join(argv)[:_READ_CHARS], said)]


def _reasons(view: View, asked: str, said: str) -> Iterator[tuple[str, str]]:
    if _NO_NETWORK.search(said):
        yield (
            "the network",
            "Commands have none. Ask the user to fetch this outside; their package caches work offline here.",
        )
    elif _NO_LISTENER.search(said):
        yield (
            "servers outside this command",
            "Each command has a loopback of its own. Start the server and its client in one command.",
        )
    if _READ_ONLY.search(said):
        yield "a write to a read-only path", _how_to_write(view)
    words = set(re.findall(r"[\w.@+-]+", f"{asked} {said}"))
    words |= {word.rstrip(".") for word in words}
    if named := [path for path in view.hidden if path.rpartition("/")[2] in words]:
        paths = ", ".join(repr(printable(path)) for path in named[:3])
        yield f"the hidden {paths}", "Run it again with that path in `reveal`, which a person must approve."
    if outside := _first_outside(view, said):
        yield (
            f"{outside}, if it exists: it is outside the sandbox",
            "The operator can add its folder to `sandbox.readOnly` in the policy.",
        )
    if _NO_MEMORY.search(said) and "memoryBytes" in (view.footprint.limits or {}):
        yield (
            "more memory",
            "The operator can raise `sandbox.limits.memoryBytes`, or set it to 0 for no limit.",
        )
    if _NO_NAMESPACES.search(said):
        yield "namespaces and tracing", "Neither is ever allowed. Turn off the program's own sandbox."


def _how_to_write(view: View) -> str:
    if view.is_job:
        return (
            "A job can write only scratch folders that exist, and the paths in `writes`. Add the path there."
        )
    if not (view.footprint.write or view.footprint.direct):
        return "This command was classed as a read. Run it through a shell or a script to let it write."
    return "Only the workspace, /tmp and $HOME can be written, and not protected paths within `writes`."


def _first_outside(view: View, said: str) -> str | None:
    for line in said.splitlines():
        for path in _ABSOLUTE.findall(line[:1000]) if _MISSING.search(line) else ():
            if path.startswith(PRIVATE_HOME + "/"):
                return f"~{path[len(PRIVATE_HOME) :]}"
            if not (path.startswith(_PRIVATE) or view.toolchains.shows(path)):
                return str(path)
    return None
