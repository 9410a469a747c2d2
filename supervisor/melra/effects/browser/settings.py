"""Which browser is run, and how: the variables that start with MELRA_BROWSER."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from melra.contract.errors import MelraError
from melra.effects.extras import lacking
from melra.policy.model import Policy
from melra.sandbox.reach import leads_through

_NAMES = ("chromium", "chromium-browser", "google-chrome-stable", "google-chrome")
# What is on PATH is mostly a script, which reads the host's /etc and starts one of these.
_BEHIND_SCRIPTS = ("/usr/lib/{0}/{0}", "/usr/lib64/{0}/{0}", "{1}/chrome")
# Every build of Chromium has it beside the program.
_BESIDE_THE_PROGRAM = "icudtl.dat"
_ENDPOINT = re.compile(r"(http|ws)://(?:127\.0\.0\.1|localhost):([0-9]{4,5})(/[!-~]*)?")


@dataclass(frozen=True)
class Attachment:
    endpoint: str
    port: int
    context_index: int


@dataclass(frozen=True)
class BrowserSettings:
    # None with an attachment.
    program: Path | None
    profiles: Path | None
    record: Path | None
    replay: Path | None
    attachment: Attachment | None


def load_browser_settings(
    environment: Mapping[str, str], workspace: Path, shown: Sequence[Path]
) -> BrowserSettings:
    """`shown` are the folders that commands can read."""
    profiles, record, replay = (_path(environment, name) for name in ("PROFILE", "HAR_PATH", "HAR_REPLAY"))
    for name, path in (("PROFILE", profiles), ("HAR_PATH", record)):
        spelt = os.path.expanduser(_setting(environment, name))
        if path and (leads_through(spelt, workspace) or any(map(path.is_relative_to, shown))):
            raise _invalid(
                name, "lies where commands can read it, and will hold cookies", "Move it out of there."
            )
    if record and replay:
        raise _invalid("HAR_REPLAY", "is set together with MELRA_BROWSER_HAR_PATH", "Unset one of them.")
    if record and not _can_be_saved(record):
        raise _invalid("HAR_PATH", "is no file that can be written", "Name one in a folder that exists.")
    if replay and not os.path.isfile(replay):
        raise _invalid("HAR_REPLAY", "is no file", "Name a recording.")
    if (attachment := _attachment(environment)) and (profiles or record or replay):
        raise _invalid("CDP_ENDPOINT", "is set together with a profile or a recording", "Unset one of them.")
    program = None if attachment else _program(environment, workspace)
    absent = [] if program or attachment else ["chromium"]
    if refusal := lacking("browser_unavailable", "browser", ["playwright"], absent):
        raise refusal
    return BrowserSettings(program, profiles, record, replay, attachment)


def refuse_under(policy: Policy, settings: BrowserSettings) -> None:
    if settings.attachment and policy.mode == "enforced":
        raise MelraError(
            "enforced_mode_refuses_cdp",
            "Nothing confines a browser that MELRA did not start.",
            "The operator can unset MELRA_BROWSER_CDP_ENDPOINT.",
        )
    if (backend := policy.sandbox.backend) != "bubblewrap":
        raise MelraError(
            f"browser_backend_unsupported:{backend}",
            f"A browser runs only in the sandbox of the backend `bubblewrap`, and this is `{backend}`.",
            "The operator can change `sandbox.backend`, and do without --unsafe-local.",
        )


def _program(environment: Mapping[str, str], workspace: Path) -> Path | None:
    folders = filter(os.path.isabs, environment.get("PATH", os.defpath).split(os.pathsep))
    search_path = os.pathsep.join(each for each in folders if not leads_through(f"{each}/.any", workspace))
    named = os.path.expanduser(environment.get("MELRA_BROWSER", "").strip())
    for name in [named] if named else _NAMES:
        if (found := shutil.which(name, path=search_path)) is None:
            continue
        real = Path(os.path.realpath(found))
        for each in (real, *(Path(form.format(real.stem, real.parent)) for form in _BEHIND_SCRIPTS)):
            usable = os.path.isabs(found) and not leads_through(found, workspace)
            if usable and each.with_name(_BESIDE_THE_PROGRAM).is_file() and _is_binary(each):
                return each
    if named:
        raise MelraError(
            "setting_invalid:MELRA_BROWSER",
            f"MELRA_BROWSER is {named!r}, which is no Chromium outside the workspace. A snap will not do.",
            f"The operator can name the program itself, which lies beside {_BESIDE_THE_PROGRAM}.",
        )
    return None


def _can_be_saved(path: Path) -> bool:
    return os.path.isdir(path.parent) and os.access(path.parent, os.W_OK) and not os.path.isdir(path)


def _is_binary(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


def _attachment(environment: Mapping[str, str]) -> Attachment | None:
    if not (endpoint := _setting(environment, "CDP_ENDPOINT")):
        return None
    if (found := _ENDPOINT.fullmatch(endpoint)) is None or not 1024 <= int(found[2]) < 65536:
        raise _invalid(
            "CDP_ENDPOINT", "is not on this machine's loopback", "Use http://127.0.0.1:9222 or the like."
        )
    if not re.fullmatch("-1|[0-9]{1,3}", index := _setting(environment, "CDP_CONTEXT_INDEX") or "0"):
        raise _invalid("CDP_CONTEXT_INDEX", "is no index", "Use 0 for the first context, or -1 for the last.")
    return Attachment(f"{found[1]}://127.0.0.1:{found[2]}{found[3] or ''}", int(found[2]), int(index))


def _setting(environment: Mapping[str, str], name: str) -> str:
    return environment.get(f"MELRA_BROWSER_{name}", "").strip()


def _path(environment: Mapping[str, str], name: str) -> Path | None:
    if not (spelt := os.path.expanduser(_setting(environment, name))):
        return None
    if not os.path.isabs(spelt):
        raise _invalid(name, "is not an absolute path", "Start it with / or ~.")
    return Path(os.path.realpath(spelt))


def _invalid(name: str, what: str, fix: str) -> MelraError:
    return MelraError(f"setting_invalid:MELRA_BROWSER_{name}", f"MELRA_BROWSER_{name} {what}.", fix)
