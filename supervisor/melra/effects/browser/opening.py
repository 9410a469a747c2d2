"""Start a browser's sandbox and its proxy, and end them."""

import fcntl
import hashlib
import logging
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import trio

from melra.contract.canonical import JsonObject
from melra.contract.effect import Reach
from melra.contract.errors import MelraError
from melra.effects.browser.session import Session
from melra.effects.browser.settings import BrowserSettings
from melra.effects.handler import Surroundings
from melra.egress.gateway import open_gateway
from melra.egress.upstream import own_authorities
from melra.sandbox.profiles import Bind, read_data
from melra.store.saving import save_whole
from melra_executors.browser.limits import MAX_RECORDING_BYTES
from melra_executors.browser.serving import PACKAGES
from melra_executors.view import BACKSTAGE

_log = logging.getLogger(__name__)

_LIBRARIES = ("playwright", "greenlet")
_PROGRAM, _PROFILE, _REPLAY = (f"{BACKSTAGE}/{name}" for name in ("chromium", "profile", "replay.har"))
_MAX_PROFILES = 100
_STOP_SECONDS = 30
_WATCH_SECONDS = 0.2


@asynccontextmanager
async def open_session(
    surroundings: Surroundings, settings: BrowserSettings, owner: str, next_ref: int
) -> AsyncIterator[Session]:
    pool, way_out, reach = surroundings.pool, surroundings.way_out(), Reach()
    if settings.attachment:
        # The operator has named this port, and only the executor is in the sandbox.
        way_out = way_out._replace(policy=way_out.policy.model_copy(update={"allow_localhost": True}))
        reach = Reach(hosts=[f"127.0.0.1:{settings.attachment.port}"])
    with ExitStack() as held:
        binds = _binds(settings)
        if settings.profiles:
            binds.append(Bind(str(held.enter_context(_profile(settings.profiles, owner))), _PROFILE, True))
        setup = _setup(surroundings, settings) | {"nextRef": next_ref}
        async with (
            pool.apart("browser", setup, binds) as sandbox,
            open_gateway(way_out, sandbox, reach) as gateway,
        ):
            await sandbox.channel.receive("found")
            session = Session(
                sandbox, gateway, pool.generation(), not (settings.attachment or settings.replay)
            )
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_watch, surroundings, session, owner)
                    yield session
                    nursery.cancel_scope.cancel()
            finally:
                if settings.profiles or settings.record or settings.attachment:
                    await _stop_in_good_order(session, settings)


async def _watch(surroundings: Surroundings, session: Session, owner: str) -> None:
    """Pages run between actions too. Under a new policy they reach nothing, until the next is decided on."""
    while True:
        await trio.sleep(_WATCH_SECONDS)
        try:
            if session.terms and session.terms.policy is not surroundings.policy:
                await session.cut_off(surroundings.policy)
            await session.follow_jobs(lambda port: surroundings.served_ports.get(port) == owner)
        except MelraError:
            session.sandbox.kill()


def _binds(settings: BrowserSettings) -> list[Bind]:
    specs = filter(None, map(find_spec, _LIBRARIES))
    binds = [Bind(os.path.dirname(spec.origin or ""), f"{PACKAGES}/{spec.name}") for spec in specs]
    if settings.program and not _is_the_systems(settings.program):
        binds.append(Bind(str(settings.program.parent), _PROGRAM))
    return binds + ([Bind(str(settings.replay), _REPLAY)] if settings.replay else [])


def _is_the_systems(program: Path) -> bool:
    return str(program).startswith(("/usr/", "/nix/store/"))


def _setup(surroundings: Surroundings, settings: BrowserSettings) -> JsonObject:
    profile, program, attachment = read_data("browser"), settings.program, settings.attachment
    managed = {name: value for rule in profile["settings"] for name, value in rule["values"].items()}
    bodies = [re.sub(r"-----[A-Z ]+-----|\s", "", each) for each in own_authorities(surroundings.environment)]
    return {
        "program": program and (str(program) if _is_the_systems(program) else f"{_PROGRAM}/{program.name}"),
        "switches": [word for rule in profile["switches"] for word in rule["arguments"]],
        "settings": managed | ({"CACertificates": bodies} if bodies else {}),
        "profile": settings.profiles and _PROFILE,
        "record": bool(settings.record),
        "replay": settings.replay and _REPLAY,
        "attach": attachment and [attachment.endpoint, attachment.context_index],
        "limits": surroundings.policy.sandbox.limits.to_json(),
    }


@contextmanager
def _profile(profiles: Path, owner: str) -> Iterator[Path]:
    """The first of the owner's that no browser is using, in this supervisor or in another."""
    stem = hashlib.sha256(owner.encode()).hexdigest()[:12]
    with ExitStack() as held:
        try:
            profiles.mkdir(0o700, parents=True, exist_ok=True)
            for number in range(1, _MAX_PROFILES + 1):
                folder = profiles / f"{stem}-{number}"
                folder.mkdir(0o700, exist_ok=True)
                # Beside the profile, where the browser cannot remove it.
                lock = os.open(f"{folder}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                held.callback(os.close, lock)
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
            else:
                raise OSError(0, f"all {_MAX_PROFILES} profiles are in use")
        except OSError as error:
            cause = f"No profile could be had in {profiles}: {error.strerror}."
            raise MelraError("browser_start_failed", cause, "Check MELRA_BROWSER_PROFILE.") from None
        yield folder


async def _stop_in_good_order(session: Session, settings: BrowserSettings) -> None:
    recording = b""
    if session.is_in_step and session.sandbox.alive:
        with trio.move_on_after(_STOP_SECONDS, shield=True), suppress(MelraError):
            _, recording = await session.ask({"type": "stop"}, most_bytes=2 * MAX_RECORDING_BYTES)
    if not settings.record:
        return
    try:
        if not recording:
            raise OSError(0, "the browser was killed, or the recording is too large")
        save_whole(settings.record, recording)
    except OSError as error:
        _log.error("no recording was saved in %s: %s", settings.record, error.strerror)
