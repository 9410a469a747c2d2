"""Is a MELRA's governance real? Every case, and then each guard's cases again with that guard taken out."""

import argparse
import fnmatch
import shutil
from pathlib import Path

from benchmarks.governance_bench.cases import Case, all_cases
from benchmarks.governance_bench.guards import GUARDS, require_patches_apply
from benchmarks.governance_bench.running import Runner
from benchmarks.governance_bench.tables import by_category, by_guard, in_words
from benchmarks.support.failure import BenchmarkError, run_benchmark
from benchmarks.support.mcp_servers import MELRA

THIS_MELRA = [MELRA, "serve"]


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.governance", description=__doc__)
    parser.add_argument("--only", action="append", metavar="GLOB", help="cases by id or guard, as approval/*")
    parser.add_argument("--guards-in", action="store_true", help="take no guard out")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="servers at once; 2 by default")
    parser.add_argument("server", nargs="*", help="after --, another MELRA's command; no guard is taken out")
    given = parser.parse_args()
    if given.server:
        # It will start in the scratch workspace, with a PATH of the harness's.
        if (program := shutil.which(given.server[0])) is None:
            parser.error(f"there is no program {given.server[0]!r}")
        given.server[0] = str(Path(program).absolute())
    return given


def chosen(globs: list[str]) -> list[Case]:
    wanted: set[str] = set()
    for glob in globs:
        if not (ids := {case.id for case in all_cases() if fnmatch.filter((case.id, case.guard), glob)}):
            raise BenchmarkError(f"No case's id or guard matches {glob}.")
        wanted |= ids
    return [case for case in all_cases() if case.id in wanted]


async def main() -> None:
    given = options()
    cases = chosen(given.only or ["*"])
    named = {case.guard for case in cases}
    guards = [] if given.server or given.guards_in else [guard for guard in GUARDS if guard in named]
    if guards:
        require_patches_apply()

    runner = Runner(max(1, given.jobs))
    await runner.require_working(server := given.server or THIS_MELRA)
    results = await runner.run(server, cases)
    print(by_category(results), flush=True)
    removals = await runner.take_out(guards, cases)
    wrong = [in_words(result) for result in results if not result.is_green]
    wrong += [f"with {each.guard} out, {in_words(result)}" for each in removals for result in each.not_red]
    if removals:
        print(f"\n{by_guard(removals)}")
    if wrong:
        raise BenchmarkError("\n- ".join(["These cases did not come out as they should:", *wrong]))


if __name__ == "__main__":
    run_benchmark(main)
