"""Whether a run passed, and its counts as Markdown or JSON."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.chaos.judging import COUNTERS
from benchmarks.chaos.killing import LANDING, STATES, SUPERVISOR
from benchmarks.chaos.parts import CONTROLS, KILLS, PARTS
from benchmarks.chaos.stints import Tally
from benchmarks.support.report import table


def _sorted(tallies: Mapping[str, Tally]) -> list[dict[str, Tally]]:
    return [{name: tallies[name] for name in names if name in tallies} for names in (PARTS, CONTROLS)]


def failures(tallies: Mapping[str, Tally]) -> Iterator[str]:
    parts, controls = _sorted(tallies)
    for name, tally in parts.items():
        yield from (f"{name}: {counter}: {what}" for counter, what in tally.findings)
    for name, tally in controls.items():
        if (counter := CONTROLS[name][0]) not in (finding.counter for finding in tally.findings):
            yield f"The control {name} was not counted among {counter}."
    if KILLS in parts:
        yield from _misses(parts[KILLS].hits)


def _misses(hits: Counter[tuple[str, str]]) -> Iterator[str]:
    for victim, is_supervisor in (("a supervisor", True), ("an executor", False)):
        states = {state for role, state in hits if (role == SUPERVISOR) == is_supervisor}
        if "running" not in states:
            yield f"No kill hit {victim} while an effect was running."
        if states.isdisjoint(LANDING):
            yield f"No kill hit {victim} while a change set was being applied."


def as_json(tally: Tally) -> dict[str, object]:
    return {
        "findings": tally.findings,
        "hits": [[*key, count] for key, count in tally.hits.items()],
        "endings": [[*key, count] for key, count in tally.endings.items()],
        "codes": tally.codes,
        "verifiedReceipts": tally.verified_receipts,
    }


def in_brief(tally: Tally) -> str:
    counts = f"{tally.hits.total()} kills, {tally.endings.total()} tasks, {len(tally.findings)} findings"
    return "\n  ".join([counts, *map(": ".join, tally.findings)])


def markdown(tallies: Mapping[str, Tally]) -> Iterator[str]:
    parts, controls = _sorted(tallies)
    rows = (
        (name, each.hits.total(), each.endings.total(), each.verified_receipts, *_counts(each))
        for name, each in parts.items()
    )
    yield table([("Faults", "Kills", "Tasks", "Receipts verified", *map(str.capitalize, COUNTERS)), *rows])
    if KILLS in parts:
        yield _crossed("Killed", parts[KILLS].hits, STATES)
    for name, tally in parts.items():
        yield _crossed(f"Tasks under {name}", tally.endings, sorted({status for _, status in tally.endings}))
        yield "Callers heard: " + ", ".join(f"`{code}` {count}" for code, count in tally.codes.most_common())
    if controls:
        rows = ((name, *_counts(tally)) for name, tally in controls.items())
        yield table([("Planted fault", *map(str.capitalize, COUNTERS)), *rows])


def _counts(tally: Tally) -> list[int]:
    return [sum(finding.counter == counter for finding in tally.findings) for counter in COUNTERS]


def _crossed(title: str, counts: Counter[tuple[str, str]], columns: Sequence[str]) -> str:
    names = sorted({name for name, _ in counts})
    rows = ((name, *(counts[name, each] for each in columns)) for name in names)
    return table([(title, *columns), *rows])
