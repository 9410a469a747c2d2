"""Settle what a gate checks, and set the slow work going. This needs no kernel, which is slow to load."""

import importlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from melra.contract.errors import MelraError
from melra.contract.times import stamp
from melra.contract.wire import DAY_MS
from melra.gate.file import NAME, GateFile, digest_of, parse_gate_file
from melra.gate.repository import Comparison, Laid, Repository, Status, open_repository
from melra.gate.review import shadows_among
from melra.gate.setting import gate_layout
from melra.kernel.exposure import refuse_reachable
from melra.kernel.layout import Layout
from melra.kernel.settings import Settings
from melra.sandbox.layers import Layers
from melra.store.home import home_unwritable


@dataclass(frozen=True)
class Order:
    base: str
    merge: bool = False
    allow_protected: str | None = None
    # For bootstraps, besides those that the gate file names: a mirror.
    hosts: Sequence[str] = ()
    key_file: Path | None = None
    # For all the checks together, besides each one's own `timeout`.
    checking_ms: int = DAY_MS


@dataclass(frozen=True)
class Begun:
    settings: Settings
    order: Order
    started_at: str
    layout: Layout
    repository: Repository
    # This run's own, and in it the layer that makes the checkout exact.
    folder: Path
    patch: Path
    head: str
    base: str
    comparison: Comparison
    gate: GateFile
    gate_file_sha256: str
    # Patterns for what is taken from the base.
    pinned: list[str]
    # Both are under way, and must be awaited before the repository is asked anything else.
    status: Callable[[], Awaitable[Status]]
    laid: Callable[[], Awaitable[Laid]]


@asynccontextmanager
async def begin(settings: Settings, order: Order) -> AsyncIterator[Begun]:
    """Raises if it cannot tell what to check. `settings` are from `gate_settings`."""
    started_at, stage_folder = stamp(), make_stage_folder(settings)
    layout = gate_layout(settings)
    if order.key_file and _checks_can_read(layout, Path(os.path.realpath(order.key_file))):
        cause = f"{order.key_file} lies among the programs that checks are shown, so a change could read it."
        raise MelraError("gate_key_exposed", cause, "Move it, as to the top of your home folder.")
    with closing(Layers(stage_folder)) as own:
        own.sweep()
        (patch := own.folder / "patch").mkdir()
        search_path, environment = settings.environment["PATH"], layout.toolchains.environment
        async with open_repository(layout.site, search_path, environment, patch) as repository:
            # The executors take about as long to start as this part of the kernel does to load.
            importlib.import_module("melra.effects.handler")
            head, base = await repository.resolve("HEAD"), await repository.resolve(order.base)
            status = await repository.begin_status()
            comparison = await repository.compare(head, base, merge=order.merge)
            content = await repository.gate_file(order.base)
            gate = parse_gate_file(content, f"the base's {NAME}")
            pinned = await repository.with_detours(
                [*shadows_among(gate, comparison.changed), *gate.pinned], everywhere=bool(gate.from_base)
            )
            yield Begun(
                settings=settings,
                order=order,
                started_at=started_at,
                layout=layout,
                repository=repository,
                folder=own.folder,
                patch=patch,
                head=head,
                base=base,
                comparison=comparison,
                gate=gate,
                gate_file_sha256=digest_of(content),
                pinned=pinned,
                status=status,
                laid=await repository.begin_laying(pinned),
            )


def _checks_can_read(layout: Layout, real: Path) -> bool:
    """Of the checkout they see only what is committed."""
    return layout.toolchains.shows(str(real)) and not real.is_relative_to(layout.site.workspace)


def make_stage_folder(settings: Settings) -> Path:
    try:
        refuse_reachable([settings.workspace], [("data", str(settings.home))])
    except MelraError as error:
        raise MelraError(
            "gate_home_inside_checkout", "MELRA's home lies in the checkout.", error.fix
        ) from None
    folder = settings.home / "gate"
    try:
        for each in (settings.home, folder):
            each.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise home_unwritable(f"{folder} could not be made ({error.strerror}).") from None
    return folder
