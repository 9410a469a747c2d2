"""What a gate makes of the list of changed paths, before anything runs."""

import os
from collections.abc import Sequence

from melra.gate.file import NAME, Check, GateFile
from melra.gate.scripts import is_shadow, runs_of
from melra_executors.patterns import literal
from melra_executors.rules import Rules

# What decides whether and how the gate runs.
PROTECTED = f"""
    /{NAME} CODEOWNERS /.github/workflows/ /.github/actions/ /.gitlab-ci.yml /.gitlab/ci/ /.circleci/
    /.buildkite/ /.forgejo/workflows/ /.gitea/workflows/ /.woodpecker* /.ci/ Jenkinsfile /azure-pipelines.yml
    /bitbucket-pipelines.yml /.travis.yml /.drone.yml
""".split()
# Tests, and what decides which of them run and with which programs.
TESTS = """
    test/ tests/ __tests__/ spec/ testdata/ __snapshots__/ __mocks__/ *.snap
    test_* *_test.* *.test.* *.spec.* *_spec.* *Test.java tests.py tests.rs
    conftest.py pytest.ini .pytest.ini pytest.toml tox.ini noxfile.py .coveragerc pyproject.toml setup.cfg
    sitecustomize.py pytest.py /pytest/ unittest.py /unittest/
    package.json .npmrc jest.config.* vitest.config.* vite.config.* .mocharc* playwright.config.*
    node_modules/ Cargo.toml .cargo/ build.rs rust-toolchain* go.mod go.work /vendor/
    Makefile GNUmakefile justfile .python-version .nvmrc .tool-versions .gitmodules
""".split()  # noqa: SIM905  # As a list it would be a line for each.


def _matching(patterns: Sequence[str], paths: Sequence[str]) -> list[str]:
    # Some filesystems and forges take `.GitHub` for `.github`.
    return Rules(patterns, ignore_case=True).among(paths)


def protected_among(gate: GateFile, pinned: Sequence[str], changed: Sequence[str]) -> list[str]:
    """What is taken from the base is protected too, or it could be rewritten now and obeyed next time."""
    named, kept = Rules([*PROTECTED, *gate.protected], ignore_case=True), Rules(pinned)
    # Only `protected` can take protection away. A `!` in `fromBase` speaks for that list alone.
    return [
        path for path in changed if (kept.verdict(path) if (said := named.verdict(path)) is None else said)
    ]


def shadows_among(gate: GateFile, changed: Sequence[str]) -> list[str]:
    """Patterns for the files that would take over a pinned script, though it stayed as it is."""
    runs = {run for check in gate.checks.values() for run in runs_of(check.argv, check.cwd) if run.is_python}
    return [literal(path) for path in changed if any(is_shadow(run, path) for run in runs)]


def tests_among(gate: GateFile, changed: Sequence[str]) -> list[str]:
    named = [
        os.path.normpath(os.path.join(check.cwd, each))
        for check in gate.checks.values()
        for each in check.argv[1:]
    ]
    files = sorted({*named, *(each.lock for each in gate.bootstraps.values())}.intersection(changed))
    return _matching([*TESTS, *map(literal, files), *gate.tests], changed)


def is_selected(gate: GateFile, check: Check, changed: Sequence[str]) -> bool:
    """With no paths to go by, as when the base itself is being checked, every check runs."""
    if not (check.paths and changed):
        return True
    locks = {each.lock for each in gate.bootstraps.values()}
    return bool(_matching(check.paths, changed)) or not locks.isdisjoint(changed)
