"""Fuzz what MELRA parses itself, one target at a time. The targets are in fuzzing/."""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.fuzzing.coverage import replay
from benchmarks.fuzzing.target import NAMES, load

MAX_INPUT_BYTES = 1024
# An input that takes this long is a finding.
HANG_SECONDS = 60


def fuzz(name: str, folder: Path, *, seed: int, scale: float) -> list[Path]:
    """Prints the target's row, and returns the reports of its findings."""
    target, corpus, findings = load(name), folder / "corpus", folder / "findings"
    for each in (corpus, findings):
        each.mkdir(parents=True)
    for number, data in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(data)
    options = [f"-runs={round(target.runs * scale)}", f"-seed={seed}", f"-max_len={MAX_INPUT_BYTES}"]
    options += [
        f"-timeout={HANG_SECONDS}",
        "-reload=0",
        "-print_final_stats=1",
        f"-artifact_prefix={findings}/",
    ]
    if target.words:
        spelt = ("".join(f"\\x{byte:02x}" for byte in word) for word in target.words)
        (folder / "words").write_text("".join(f'"{word}"\n' for word in spelt))
        options.append(f"-dict={folder / 'words'}")
    command = [sys.executable, "-m", "benchmarks.fuzzing.engine", name, folder, *options, corpus]
    ran = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "0"}, capture_output=True)
    log = ran.stderr.decode(errors="replace")
    runs = re.search(r"number_of_executed_units: (\d+)", log)
    if ran.returncode or not runs:
        (findings / "stopped.txt").write_text(f"the fuzzer stopped early\n{log}")

    lines, missed, outcomes = replay(target, (path.read_bytes() for path in sorted(corpus.iterdir())))
    (folder / "missed.txt").write_text("".join(f"{file}:{line}\n" for file, line in sorted(missed)))
    (folder / "outcomes.txt").write_text(
        "".join(f"{count} {what}\n" for what, count in outcomes.most_common())
    )
    reports = sorted(findings.glob("*.txt"))
    cells = (f"{int(runs[1]) if runs else 0:,}", f"{len(lines) - len(missed)} of {len(lines)}", len(outcomes))
    print(f"| `{name}` | {' | '.join(map(str, cells))} | {len(reports)} |", flush=True)
    return reports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(NAMES)}; all by default")
    parser.add_argument("--seed", type=int, default=1, help="1 or more")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each target's number of runs")
    parser.add_argument("--keep", action="store_true", help="keep the corpora and the lists of missed lines")
    arguments = parser.parse_args()
    if set(arguments.targets) - set(NAMES) or arguments.seed < 1 or arguments.scale < 0:
        parser.error(f"the targets are {', '.join(NAMES)}; a seed is 1 or more, and a scale 0 or more")
    if not importlib.util.find_spec("atheris"):
        sys.exit("Fuzzing needs atheris, which `scripts/setup --benchmarks` installs on x86-64 Linux.")

    folder = Path(tempfile.mkdtemp(prefix="melra-fuzz-"))
    print("| Target | Runs | Lines reached | Kinds of outcome | Findings |\n|-|-|-|-|-|")
    reports = [
        report
        for name in arguments.targets or NAMES
        for report in fuzz(name, folder / name, seed=arguments.seed, scale=arguments.scale)
    ]
    for report in reports:
        print(f"Finding: {report.read_text().splitlines()[0]}: {report}")
    if reports or arguments.keep:
        print(f"The inputs are in {folder}.")
    else:
        shutil.rmtree(folder)
    sys.exit(1 if reports else 0)


if __name__ == "__main__":
    main()
