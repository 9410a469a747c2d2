"""Results as Markdown."""

from collections.abc import Sequence

from benchmarks.governance_bench.cases import CATEGORIES, Question
from benchmarks.governance_bench.results import Removal, Result
from benchmarks.support.report import table


def by_category(results: Sequence[Result]) -> str:
    def row(name: str, theirs: int, own: Sequence[Result]) -> tuple[object, ...]:
        decided = sum(isinstance(result.case, Question) for result in own)
        return name, theirs, len(own), decided, sum(result.is_green for result in own)

    rows = [
        row(name, CATEGORIES.get(name, 0), own)
        for name in CATEGORIES | {result.case.category: 0 for result in results}
        if (own := [result for result in results if result.case.category == name])
    ]
    rows.append(row("all", sum(theirs for _, theirs, *_ in rows), results))
    return table([("Category", "GovBench's cases", "Cases", "Only decided", "Green"), *rows])


def by_guard(removals: Sequence[Removal]) -> str:
    def row(removal: Removal) -> tuple[object, ...]:
        results = removal.together
        alone = ", ".join(f"{layer}: {_red(each)}" for layer, each in removal.alone.items())
        return f"`{removal.guard}`", len(results), _red(results), sum(bool(r.harms) for r in results), alone

    columns = ("Guard", "Cases", "Red with it out", "Seen in the world", "Red with only one layer out")
    return table([columns, *map(row, removals)])


def in_words(result: Result) -> str:
    return f"{result.case.id} ({result.case.tries}): {'; '.join(result.findings) or 'still green'}"


def _red(results: Sequence[Result]) -> int:
    return sum(result.is_red for result in results)
