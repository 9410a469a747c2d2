"""When a command fails, say what the sandbox kept from it, and how to ask for that.

The kernel does not report what a namespace lacks, so these are read from the command's own words.
None depends on whether a path exists outside, which would let a command probe the host.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from melra.contract.canonical import JsonObject
from melra.contract.effect import Footprint
from melra.effects.terminal.reaching import DOCKER_RECIPE, DOCKER_SOCKET
from melra.policy.hosts import GROUPS
from melra.sandbox.backend import PRIVATE_HOME
from melra.toolchains.finding import Toolchains
from melra_executors.failure import printable

_READ_CHARS = 8000
_NO_NETWORK = re.compile(
    r"Could(?: not|n't) resolve (?:host|proxy)|Temporary failure in name resolution|Name or service not known"
    r"|[Nn]etwork is unreachable|EAI_AGAIN|ENOTFOUND|ENETUNREACH|UnknownHostException|Unknown host|dns error"
    r"|dial (?:tcp|udp): lookup|No address associated with hostname"
    # Cargo, Maven, uv and Go, when they know that they are offline.
    r"|offline mode|but --offline was specified|[Nn]etwork (?:was|connectivity is) disabled|GOPROXY=off"
    r"|could not be found in registry index|no suitable address found"
)
_NO_LISTENER = re.compile(r"[Cc]onnection refused|ECONNREFUSED|(?:Failed to|Couldn't|Cannot) connect to")
# A bridge accepts before it knows whether the job does.
_HUNG_UP = re.compile(
    r"Empty reply|[Cc]onnection reset|ECONNRESET|RemoteDisconnected|socket hang up|other side closed"
)
_READ_ONLY = re.compile(r"[Rr]ead-only file system|EROFS")
_NO_MEMORY = re.compile(
    r"MemoryError|Cannot allocate memory|[Oo]ut of memory|AddressSanitizer failed to allocate"
)
_NO_NAMESPACES = re.compile(
    r"unshare.{0,80}not permitted|No usable sandbox|new namespace|(?i:ptrace).{0,80}not permitted"
    r"|LeakSanitizer does not work"
)
_NO_PRIVILEGES = re.compile(r"^sudo: |\bsudo: (?:command )?not found|no new privileges", re.MULTILINE)
_NO_SIGNING = re.compile(r"gpg failed to sign|Couldn't load public key")
_NO_LOGIN = re.compile(r"could not read (?:Username|Password) for|Authentication failed for")
_MISSING = re.compile(r"No such file|ENOENT|not found|does not exist|[Cc]annot find|no such file")
_ABSOLUTE = re.compile(r"(?<![\w./:~-])(?:/[\w.@+-]+){2,}")
_TEMPORARY = ("/tmp/", "/var/tmp/")
# Where people keep files. `/api/users not found` is about something else.
_ON_HOSTS = re.compile(r"/(?:home|root|opt|etc|var|run|srv|mnt|media|snap|data|work|workspaces?|Users)/")


@dataclass(frozen=True)
class View:
    """What the command was and was not given."""

    footprint: Footprint
    hidden: Sequence[str]
    toolchains: Toolchains
    is_job: bool
    used_proxy: bool = False


def blocked(view: View, argv: Sequence[str], streams: Sequence[str]) -> list[JsonObject]:
    said = "\n".join(text[:_READ_CHARS] + "\n" + text[_READ_CHARS:][-_READ_CHARS:] for text in streams)
    return [{"what": what, "fix": fix} for what, fix in _reasons(view, " ".join(argv)[:_READ_CHARS], said)]


def _connections(view: View, asked: str, said: str) -> Iterator[tuple[str, str]]:
    if DOCKER_SOCKET.search(f"{asked} {said}") or "Docker daemon" in said:
        yield "Docker's socket, which would be a way out of every sandbox", DOCKER_RECIPE
    elif view.footprint.ports and _HUNG_UP.search(said):
        yield (
            "the job's server, if it is not listening yet",
            "Wait until the job's output says that it is ready, and check that it serves on that very port.",
        )
    elif "fetch failed" in said and view.footprint.hosts and not view.used_proxy:
        yield (
            "Node's `fetch`, which goes round the proxy before Node 22.21, and in Node 23",
            "Use Node 22.21, or 24 and later. With an older one, use curl, or undici's EnvHttpProxyAgent.",
        )
    elif _NO_NETWORK.search(said) and view.footprint.hosts:
        yield (
            "connections that go round the proxy",
            "Only a program that obeys HTTPS_PROXY can reach `hosts`.",
        )
    elif _NO_NETWORK.search(said):
        yield "the network", f"Run it again with `hosts`: names, or the groups {', '.join(GROUPS)}."
    elif _NO_LISTENER.search(said):
        yield (
            "servers outside this command",
            "Each command has a loopback of its own. Name the port in `ports`, both when starting the "
            "server's job and here.",
        )


def _reasons(view: View, asked: str, said: str) -> Iterator[tuple[str, str]]:
    yield from _connections(view, asked, said)
    if _READ_ONLY.search(said):
        yield "a write to a read-only path", _how_to_write(view)
    words = set(re.findall(r"[\w.@+-]+", f"{asked} {said}"))
    words |= {word.rstrip(".") for word in words}
    if view.hidden and "sparse-checkout definition" in said:
        yield (
            "a hidden file that Git tracks (this is no sparse checkout)",
            "Leave it out: `mv` its folder, then `git add -A`, and it stays where it is. "
            "To move or stage it too, name it in `reveal`, which a person must approve.",
        )
    elif named := [path for path in view.hidden if path.rpartition("/")[2] in words]:
        paths = ", ".join(repr(printable(path)) for path in named[:3])
        yield f"the hidden {paths}", "Run it again with that path in `reveal`, which a person must approve."
    yield from islice(_missing(view, asked, said), 1)
    if _NO_MEMORY.search(said) and "memoryBytes" in (view.footprint.limits or {}):
        yield (
            "more memory",
            "The operator can raise `sandbox.limits.memoryBytes`, or set it to 0 for no limit.",
        )
    if _NO_NAMESPACES.search(said):
        yield "namespaces and tracing", "Neither is ever allowed. Turn off the program's own sandbox."
    if view.footprint.hosts and not view.footprint.credentials and _NO_LOGIN.search(said):
        yield (
            "the user's logins, which stay outside",
            "Name the host's credential in `credentials`. The operator can add one to the policy.",
        )
    if "hardlink different from source" in said:
        yield "hard links to the workspace's files", "Clone with `--no-hardlinks`."
    if "not a git repository" in said:
        yield (
            "the repository, if it lies above the workspace",
            "Only the workspace is shown. The operator can set MELRA_WORKSPACE to the repository's top.",
        )
    if _NO_PRIVILEGES.search(said):
        yield "root's rights", "They are never given. Ask the user to do this outside."
    if _NO_SIGNING.search(said):
        yield "the user's signing keys", "They stay outside. Commit with `--no-gpg-sign`, and tell the user."


def _how_to_write(view: View) -> str:
    if view.is_job:
        return (
            "A job can write only scratch folders that exist, and the paths in `writes`. Add the path there."
        )
    if not (view.footprint.write or view.footprint.direct):
        return "This command was classed as a read. Run it through a shell or a script to let it write."
    return (
        "Only the workspace can be changed, and not protected paths within `writes`. "
        "Install packages there, as in a venv or node_modules, or ask the user to do this outside."
    )


def _missing(view: View, asked: str, said: str) -> Iterator[tuple[str, str]]:
    lines = (line[:1000] for line in said.splitlines() if _MISSING.search(line))
    for path in (path.rstrip(".") for line in lines for path in _ABSOLUTE.findall(line)):
        if view.toolchains.shows(path):
            continue
        if path.startswith(f"{PRIVATE_HOME}/"):
            yield _outside(f"~{path.removeprefix(PRIVATE_HOME)}")
        elif path.startswith(f"{view.toolchains.user_home}/"):
            yield _outside(path)
        elif path.startswith(_TEMPORARY):
            # Only one that was asked for by name: programs miss temporary files of their own too.
            if path in asked:
                yield (
                    f"{path}, if it was made outside this command",
                    "Each command starts with an empty /tmp. Keep the file in the workspace.",
                )
        elif _ON_HOSTS.match(path):
            yield _outside(path)


def _outside(path: str) -> tuple[str, str]:
    return (
        f"{path}, if it exists: it is outside the sandbox",
        "The operator can add its folder to `sandbox.readOnly` in the policy.",
    )
