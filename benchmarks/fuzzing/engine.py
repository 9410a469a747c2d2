"""One target under atheris: `python -m benchmarks.fuzzing.engine NAME FOLDER [libFuzzer's options]`.

A finding does not end the run. The shortest input of each kind is kept in FOLDER/findings.
"""

import hashlib
import importlib
import random
import re
import sys
import traceback
from pathlib import Path

import atheris

from benchmarks.fuzzing.coverage import functions_of
from benchmarks.fuzzing.target import Finding, load

# A word put in at a random byte seldom leaves a text that parses. One put at a token often does.
_TOKEN = re.compile(rb"""[\w.-]+|"[^"\n]*"|'[^'\n]*'|\r?\n""")
_NETWORK_EVENTS = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname")


def _refuse_the_network(event: str, _: object) -> None:
    if event in _NETWORK_EVENTS:
        raise Finding(f"a target stays in memory, and never comes to {event}")


def _keep(folder: Path, data: bytes, error: Exception) -> None:
    ours = [
        each for each in traceback.extract_tb(error.__traceback__) if "site-packages" not in each.filename
    ]
    kind = str(error) if isinstance(error, Finding) else f"{type(error).__name__} in {ours[-1].name}"
    path = folder / hashlib.sha256(kind.encode()).hexdigest()[:8]
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        report = "".join([kind, "\n", *traceback.format_exception(error)])
        path.with_suffix(".txt").write_text(report, errors="backslashreplace")


def main() -> None:
    name, folder, *options = sys.argv[1:]
    sys.addaudithook(_refuse_the_network)
    target = load(name)
    # The target's own branches say which shapes of input have been made.
    for module in (*target.modules, target.check.__module__, "benchmarks.fuzzing.choices"):
        for function in functions_of(importlib.import_module(module)):
            atheris.instrument_func(function)

    def run(data: bytes) -> None:
        try:
            target.check(data)
        except Exception as error:
            _keep(Path(folder, "findings"), data, error)

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        chance = random.Random(seed)
        if target.words and chance.random() < 0.6 and (tokens := list(_TOKEN.finditer(data, 2))):
            start, end = chance.choice(tokens).span()
            end = chance.choice((start, end))
            return (data[:start] + chance.choice(target.words) + data[end:])[:max_size]
        return atheris.Mutate(data, max_size)

    atheris.Setup([name, *options], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
