"""The manual has every environment variable that MELRA owns or reads, and none of its own that is gone."""

import ast
import re
from functools import cache

from tests.manual.pages import PAGES, read
from tests.manual.source import modules, nodes_of, strings
from tests.support.installing import CHECKOUT

NAME = re.compile(r"\b[A-Z][A-Z0-9_]*[A-Z0-9]\b")
OURS = re.compile(r"\b(?:MELRA|HERDR|AGENT_CONTROL)_[A-Z_]*[A-Z]\b")
NOT_PYTHON = ("Dockerfile", "deploy/**/*", ".github/**/*", "sdk-ts/src/**/*", "sandbox-profiles/**/*.json")
# It spells its variables without their common start.
BROWSER_SETTINGS = "melra/effects/browser/settings.py"


def read_in(tree):
    """Those of other programs too, where one is asked for by name."""
    for node in nodes_of(tree):
        match node:
            case ast.Call(ast.Attribute(owner, "get" | "getenv"), [ast.Constant(str(name)), *_]):
                if NAME.fullmatch(name) and re.search(r"(environ(ment)?|^os)$", ast.unparse(owner)):
                    yield name
    yield from OURS.findall(" ".join(strings(tree)))


def named_in(*patterns):
    files = [file for pattern in patterns for file in CHECKOUT.glob(pattern) if file.is_file()]
    return {name for file in files for name in OURS.findall(file.read_text(errors="replace"))}


@cache
def in_source():
    ends = {text for text in strings(modules()[BROWSER_SETTINGS]) if NAME.fullmatch(text)} - {"PATH"}
    return {
        *(name for tree in modules().values() for name in read_in(tree)),
        *(f"MELRA_BROWSER_{end}" for end in ends if not OURS.fullmatch(end)),
        *named_in(*NOT_PYTHON),
    }


def manual():
    return "\n".join(map(read, PAGES))


def test_every_variable_is_documented():
    assert sorted(in_source() - set(NAME.findall(manual()))) == []
    for name in ("MELRA_HOME", "MELRA_SITE", "MELRA_BROWSER_HAR_REPLAY", "MELRA_UID", "TMUX_TMPDIR"):
        assert in_source() - set(NAME.findall(manual().replace(name, ""))) == {name}


def test_every_documented_variable_exists():
    existing = in_source() | named_in("benchmarks/*.py", "benchmarks/[!n]*/*.py")
    assert sorted(set(OURS.findall(manual())) - existing) == []
    assert set(OURS.findall(f"{manual()} `MELRA_GONE=1`")) - existing == {"MELRA_GONE"}
