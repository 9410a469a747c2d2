"""docs/errors.md has every error code of the source, and no other."""

import ast
import re
from functools import cache

import pytest

from tests.manual.pages import column, read, section, spans
from tests.manual.source import HOLE, assignments, modules, nodes_of, spellings, strings

WORDS = re.compile(r"[a-z*][a-z0-9*]*(_[a-z0-9*]+)+")
SOUNDS_WRONG = re.compile(
    r"\w+_(invalid|malformed|unreadable|failed|mismatch|interrupted|unavailable|refused|not_found|too_large"
    r"|outside_workspace)"
)
# These modules name an error by its end, and the start is added in one place.
PREFIXES = {
    "melra_executors/browser/": "browser_",
    "melra/egress/secrets.py": "credential_",
    "melra/policy/grants.py": "capability_",
}
DOCUMENTS = ("request", "policy", "definition", "attestation")
# What is put into each code that is made at run time. The manual has any other with capitals.
FILLINGS = {
    "*_malformed": DOCUMENTS,
    "*_too_deep": DOCUMENTS,
    "*_too_large": DOCUMENTS,
    "*_unreadable": DOCUMENTS,
    "*_not_found": (*DOCUMENTS, "agent", "pane", "tab", "workspace"),
    "*_field_unused": ("browser", "file", "terminal"),
    "*_leased": ("branch", "worktree"),
    "attestation_*_mismatch": ("base", "head"),
    "enforced_mode_refuses_*_inside_workspace": ("code", "data", "policy"),
    "terminal_*_requires_command": ("run", "start"),
    "too_many_*": ("connections", "requests", "sessions"),
    "workflow_*_missing": ("compensation_target", "condition_source"),
    "workflow_*_not_operation": ("compensation_target", "condition_source"),
    "worktree_*_mismatch": ("branch", "content", "head", "status"),
}
MEMORY = {"memory_put_requires_key_and_value", "memory_search_requires_query", "memory_delete_requires_id"}
# A lease's states, a tool's name, and a code each of Herdr's and of pydantic's.
NO_CODES = {"close_failed", "release_failed", "identity_mismatch", "melra_workflow_plan"}
NO_CODES |= {"agent_pane_busy", "string_pattern_mismatch"}
# Other entries cover these.
NO_CODES |= {"computer_screenshot_unavailable"}
NO_CODES |= {"*_*", "memory_*_requires_*", "browser_*_requires_target", *(f"{p}*" for p in PREFIXES.values())}
NO_MAKERS = {"Tool", "_family"}


def makers_in(tree):
    """Kinds of error, and functions that take a code."""
    for node in nodes_of(tree):
        match node:
            case ast.ClassDef(name, [ast.Name("MelraError")]):
                yield name
            case ast.FunctionDef(name, ast.arguments(args=[ast.arg("code"), *_] | [_, ast.arg("code"), *_])):
                yield name


def is_advice(node):
    if isinstance(node, ast.Tuple):
        return any(map(is_advice, node.elts))
    return any(" " in text and text.endswith(".") for text in spellings(node, {}))


def codes_in(tree, makers=()):
    """A code is what an error is made with, is called `code`, comes with advice, or sounds like one."""
    names, makers = assignments(tree), {"MelraError", "Failure", *makers, *makers_in(tree)}
    certain, likely = [], [ast.Name("code")]
    for node in nodes_of(tree):
        match node:
            case ast.Call(ast.Name("_lapsed"), [_, code, *_]):
                certain.append(code)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [first, *rest]) if name not in NO_MAKERS:
                if name in makers:
                    certain.append(first)
                elif rest and is_advice(rest[0]):
                    likely.append(first)
            case ast.Tuple([first, second, *_]) if is_advice(second):
                likely.append(first)
            case ast.Dict(keys, values):
                likely += [key for key, value in zip(keys, values, strict=True) if is_advice(value)]
            case ast.keyword("code", value):
                likely.append(value)

    def texts(nodes):
        return {text.partition(":")[0] for node in nodes for text in spellings(node, names)}

    return {
        *filter(str.isalpha, filter(str.islower, texts(certain))),
        *filter(WORDS.fullmatch, texts(certain + likely)),
        *filter(SOUNDS_WRONG.fullmatch, (text.partition(":")[0] for text in strings(tree))),
    }


@cache
def in_source():
    kinds = {name for tree in modules().values() for name in makers_in(tree) if name[0].isupper()}
    found = set(MEMORY)
    for path, tree in modules().items():
        prefix = next((prefix for start, prefix in PREFIXES.items() if path.startswith(start)), "")
        for code in codes_in(tree, kinds):
            code = code if code.startswith(prefix) else prefix + code
            found |= {code.replace(HOLE, filling) for filling in FILLINGS.get(code, [HOLE])}
    return found - NO_CODES


@cache
def every_name():
    """Some codes are only ever returned or compared, which looks like any other text."""
    return in_source() | {text.partition(":")[0] for tree in modules().values() for text in strings(tree)}


def documented(errors):
    cells = column(section(errors, "Codes"), 1) + column(section(read("docs/receipts.md"), "Checking"), 2)
    return {re.sub("[A-Z]+", HOLE, span) for cell in cells for span in spans(cell) if span[0].islower()}


def test_every_code_is_documented():
    errors = read("docs/errors.md")
    assert sorted(in_source() - documented(errors)) == []
    for code in ("task_not_found", "browser_wait_timeout", "branch_leased", "usage", "executor_hung"):
        assert in_source() - documented(errors.replace(f"`{code}`", "")) == {code}


def test_every_documented_code_exists():
    errors = read("docs/errors.md")
    assert sorted(documented(errors) - every_name()) == []
    assert documented(errors.replace("`undo_conflict`", "`undo_not_found`")) - every_name() == {
        "undo_not_found"
    }


@pytest.mark.parametrize(
    "source",
    [
        "raise MelraError('new_code', cause, fix)",
        "raise Failure(f'new_code:{name}', cause, fix)",
        "_NEW = 'new_code'\nraise MelraError(_NEW, cause, fix)",
        "code, cause = 'new_code', why()",
        "class Odd(MelraError): ...\nraise Odd('new_code', cause, fix)",
        "def _refuse(code): ...\n_refuse('new_code')",
        "_ADVICE = {'new_code': ('It broke.', 'Mend it.')}",
        "validate(Model, data, code='new_code')",
    ],
)
def test_a_code_is_found_however_it_is_raised(source):
    assert codes_in(ast.parse(source)) == {"new_code"}
