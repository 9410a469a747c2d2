"""Results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.support.timing import Timings

COLUMNS = ("Case", "Peer", "Samples", "MELRA median / p90", "Peer median / p90", "Ratio", "Target", "Result")


@dataclass(frozen=True)
class Comparison:
    case: str
    peer_name: str
    melra: Timings
    peer: Timings
    target_ratio: float | None

    @property
    def ratio(self) -> float:
        return self.melra.median_ms / self.peer.median_ms


def markdown(comparisons: Iterable[Comparison], conditions: Mapping[str, str]) -> str:
    return "\n".join(
        [
            table([COLUMNS, *map(_cells, comparisons)]),
            "",
            "Times are in milliseconds. The ratio is MELRA's median over the peer's.",
            "",
            *(f"- {name}: {value}" for name, value in conditions.items()),
        ]
    )


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the heading."""
    head, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([head, "|-" * len(rows[0]) + "|", *body])


def verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def _cells(comparison: Comparison) -> tuple[str, ...]:
    return (
        comparison.case,
        comparison.peer_name,
        str(len(comparison.melra.samples_ms)),
        *(f"{side.median_ms:.2f} / {side.p90_ms:.2f}" for side in (comparison.melra, comparison.peer)),
        f"{comparison.ratio:.2f}x",
        *_against(comparison.target_ratio, comparison.ratio),
    )


def _against(target: float | None, ratio: float) -> tuple[str, str]:
    if target is None:
        return "none", ""
    return f"at most {target:g}x", verdict(ratio <= target)
