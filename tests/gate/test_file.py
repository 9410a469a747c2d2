"""Reading a gate file, and what it makes of a change."""

import shlex

import pytest

from melra.contract.errors import MelraError
from melra.gate import review
from melra.gate.file import MAX_BYTES, Check, parse_gate_file

CLEAN = '# Café\n[checks.test]\nargv = ["sh", "-c", """echo é\ntrue"""]\ntimeout = "90s"\n'
LEAST = '\n[checks.test]\nargv = ["./ci/check"]\n'


def parsed(text):
    return parse_gate_file(text if isinstance(text, bytes) else text.encode(), "melra-gate.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(encoding, line_end):
    gate = parsed(CLEAN.replace("\n", line_end).encode(encoding))
    assert gate == parsed(CLEAN)
    assert gate.checks["test"].argv[2] == "echo é\ntrue"


@pytest.mark.parametrize(
    ("text", "code", "named"),
    [
        ("", "gate_file_invalid", "checks"),
        ("[checks]", "gate_file_invalid", "checks"),
        ("[checks.test]\nargv = “make”", "gate_file_malformed", "line 2"),
        ("[checks.test]\nargv =\xa0[]", "gate_file_malformed", r"'argv =\xa0[]'"),
        ('[checks.test]\nargv = "make test"', "gate_file_invalid", "argv"),
        ('[checks."a b"]\nargv = ["make"]', "gate_file_invalid", "a b"),
        (LEAST + "timeout = 60", "gate_file_invalid", "timeout"),
        (LEAST + 'timeout = "2d"', "gate_file_invalid", "under a day"),
        (LEAST + 'cwd = "../up"', "gate_file_invalid", "within the repository"),
        (LEAST + 'protected = ["a"]', "gate_file_invalid", "protected"),
        (LEAST + 'env = { "A=B" = "" }', "gate_file_invalid", "env"),
        ("a = " + "[" * 5000, "gate_file_malformed", "too deeply"),
        (LEAST + "#" * MAX_BYTES, "gate_file_too_large", "bytes"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named(text, code, named):
    with pytest.raises(MelraError) as raised:
        parsed(text)
    assert raised.value.code == code
    assert named in raised.value.cause


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("./check a.sh", ["sub/check"]),
        ("../check", ["check"]),
        ("sh check", ["sub/check"]),
        ("/bin/bash -euo pipefail -x -- check", ["sub/check"]),
        ("python3.12 ci/check.py a.py", ["sub/ci/check.py"]),
        (".venv/bin/python check.py", ["sub/.venv/bin/python", "sub/check.py"]),
        ("bash -ec check", []),
        ("python3 -m pytest", []),
        ("pytest test_a.py", []),
        ("../../check", []),
        ("sh -o", []),
        ("python3 -I -W error check.py", ["sub/check.py"]),
        ("node --no-warnings ci/n", ["sub/ci/n", "sub/ci/n.js"]),
        ("node --test a.js", []),
        ("sh -c 'A=1 ./one >x/log && bash two|cat;. ./three\n./$four'", ["sub/one", "sub/two", "sub/three"]),
        ("sh -c '(cd web && ./one)'", ["sub/one", "sub/web/one"]),
        ("sh -c './one; echo \"'", ["sub/one"]),
    ],
)
def test_the_scripts_that_a_check_runs(command, scripts):
    assert Check(argv=shlex.split(command), cwd="sub").scripts == scripts


@pytest.mark.parametrize(
    ("lines", "path", "is_protected"),
    [
        ("", "src/a.py", False),
        ("", "docs/melra-gate.toml", False),
        ("", ".GitHub/workflows/a.yml", True),
        ("", ".github", True),
        ("", ".github/dependabot.yml", False),
        ("", "ci", True),
        ("", "ci/other", False),
        ('protected = ["*.lock"]', "a/uv.lock", True),
        ('protected = ["!/.github/workflows/"]', ".github/workflows/a.yml", False),
        ('protected = ["!/.github/workflows/docs.yml"]', ".github/workflows/docs.yml", False),
        ('protected = ["!/.github/workflows/docs.yml"]', ".github/workflows/DOCS.yml", True),
        ('protected = ["!/ci/check"]', "ci/check", False),
        ('fromBase = ["!/ci/check"]', "ci/check", False),
        ('fromBase = ["ci/", "!*.toml"]', "melra-gate.toml", True),
    ],
)
def test_what_is_protected(lines, path, is_protected):
    gate = parsed(lines + LEAST)
    assert review.protected_among(gate, gate.pinned, [path]) == [path] * is_protected


def test_what_is_flagged_as_a_test():
    gate = parsed('tests = ["*.feature", "!Makefile"]\n[checks.a]\nargv = ["lint", "--rules", "rules.json"]')
    flagged = ["a/conftest.py", "tests/data/a", "a_test.go", "rules.json", "a.feature"]
    assert review.tests_among(gate, [*flagged, "Makefile", "src/contest.py"]) == flagged


@pytest.mark.parametrize(
    ("changed", "is_selected"),
    [([], True), (["src/a.py"], True), (["src"], True), (["src/a.md", "docs/a"], False), (["go.sum"], True)],
)
def test_what_selects_a_check(changed, is_selected):
    gate = parsed(LEAST + 'paths = ["/src/", "!*.md"]\n[bootstraps.go]\nkind = "go"\nlock = "go.sum"')
    assert review.is_selected(gate, gate.checks["test"], changed) == is_selected
