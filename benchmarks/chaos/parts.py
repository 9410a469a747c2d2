"""What a run is made of."""

from collections.abc import Iterator
from typing import Any

from benchmarks.chaos import effects
from benchmarks.chaos.episodes import Episodes
from benchmarks.chaos.judging import CRASH, DUPLICATE, FALSE_SUCCESS, HALF_APPLIED, LEFTOVER, LOST
from benchmarks.chaos.killing import Killer
from benchmarks.chaos.stints import Fault, Stint

KILLS, DISK, LOCK, CLOCK = PARTS = "kills", "a full disk", "a locked database", "a jumping clock"

_KILLS_IN_A_STINT = 50
_EPISODES_IN_A_STINT = 5
# A run goes on until it has hit each of these, so that even a short one does. True is for a supervisor.
MUST_HIT = (("running", True), ("running", False), ("half landed", True), ("half landed", False))

# A planted fault, the counter that must count it, and the effects that show it.
CONTROLS = {
    "forget_idempotency_keys": (DUPLICATE, (effects.post, effects.edit, effects.write)),
    "record_a_landing_as_failed": (LOST, (effects.write, effects.post)),
    "drop_receipts": (LOST, (effects.write,)),
    "neither_land_nor_look": (FALSE_SUCCESS, (effects.write,)),
    "land_half": (HALF_APPLIED, (effects.command,)),
    "leave_a_process": (LEFTOVER, (effects.read,)),
    "raise_once": (CRASH, (effects.read,)),
}


async def _kill(killer: Killer, _: Episodes) -> None:
    await killer.kill_one()


async def _make_sure(killer: Killer, _: Episodes) -> None:
    for aim, supervisor in MUST_HIT:
        await killer.kill_until_hit(aim, supervisor=supervisor)


def _in_stints(faults: list[Fault], size: int, **options: Any) -> list[Stint]:
    return [Stint(faults[start : start + size], **options) for start in range(0, len(faults), size)]


def stints(kills: int, episodes: int, *, controls: bool) -> Iterator[tuple[str, int, Stint]]:
    """Each with the name of its part, and its number there."""
    killing = _in_stints([_kill] * kills, _KILLS_IN_A_STINT)
    if killing:
        killing[0] = Stint([*killing[0].faults, _make_sure])
    fillings: list[Fault] = [lambda _, each: each.full_home(), lambda _, each: each.full_workspace()]
    parts = {
        KILLS: killing,
        DISK: _in_stints(fillings * episodes, 2 * _EPISODES_IN_A_STINT, on_small_disks=True),
        LOCK: _in_stints(
            [lambda _, each: each.locked_database()] * episodes,
            _EPISODES_IN_A_STINT,
            patched=["short_wait_for_a_lock"],
        ),
        CLOCK: _in_stints(
            [lambda _, each: each.jumping_clock()] * episodes, _EPISODES_IN_A_STINT, patched=["jumping_clock"]
        ),
    }
    for name, (_, makers) in CONTROLS.items() if controls else ():
        parts[name] = [Stint(patched=[name], calm_jobs=[(make,) for make in makers], is_control=True)]
    for name, its_stints in parts.items():
        for number, stint in enumerate(its_stints):
            yield name, number, stint
