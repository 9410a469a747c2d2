"""`melra serve`, with some layers of one guard taken out first. The product has no such switch."""

import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.governance_bench.guards import GUARDS

_CHECKOUT = Path(__file__).parents[2]


def patched_server(guard: str, layers: Sequence[str]) -> list[str]:
    return ["env", f"PYTHONPATH={_CHECKOUT}", sys.executable, "-P", "-m", __spec__.name, guard, *layers]


def main() -> None:
    guard, *layers = sys.argv[1:]
    for layer in layers:
        for patch in GUARDS[guard][layer]:
            patch.apply()
    from melra.cli.main import main as melra

    sys.argv = ["melra", "serve"]
    melra()


if __name__ == "__main__":
    main()
