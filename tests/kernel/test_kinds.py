"""A new kind of effect needs no edit to the kernel."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import melra.kernel
from melra.contract.kind import BaseOperation
from melra.contract.request import Request
from melra.receipts.redaction import REDACTED_FIELD
from tests.support.commands import printed

# The module of `melra.effects` that has each kind's handler, where that is not its name.
MODULES = {"files": "file", "desktop": "computer", "undo": "history"}
# Each of these uses one kind's machinery for a purpose of its own, and treats no task by its kind.
BORROWED = {
    # The probe of enforced mode is launched as a command is.
    "proof.py": {"terminal"},
    # Jobs that died with their supervisor are closed whichever kinds the next one has.
    "startup.py": {"terminal"},
    # `http_resource_matches` is a kind of evidence, which any request may declare.
    "evidence.py": {"http"},
    "planning.py": {"http"},
}


def kinds_by_class():
    """As the wire has them, so that the next kind is looked for too."""
    waiting, found = [Request.model_fields["operation"].annotation], {}
    for each in waiting:
        waiting += get_args(each)
        if isinstance(each, type) and issubclass(each, BaseOperation):
            [found[each.__name__]] = get_args(each.model_fields["kind"].annotation)
    return found


def kinds_named(source):
    """By its class, by its name or a capability of its, or by importing its code."""
    classes, words = kinds_by_class(), []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name) if name in classes:
                words.append(classes[name])
            case ast.Constant(value=str(text)) if re.fullmatch(r"[a-z]+(\.[a-z_]*)?", text):
                words.append(text.partition(".")[0])
            case ast.ImportFrom(module=module, names=names):
                words += [_kind_of_module(f"{module}.{each.name}") for each in names]
            case ast.Import(names=names):
                words += [_kind_of_module(each.name) for each in names]
    return set(words) & set(classes.values())


def _kind_of_module(name):
    found = re.match(r"melra\.(?:effects\.|contract\.)?(\w+)", name)
    return found and MODULES.get(found[1], found[1])


def test_no_module_of_the_kernel_names_a_kind_of_effect():
    modules = list(Path(melra.kernel.__file__).parent.rglob("*.py"))
    assert "outcomes.py" in [path.name for path in modules]
    named = {path.name: kinds_named(path.read_text()) - BORROWED.get(path.name, set()) for path in modules}
    assert {name: kinds for name, kinds in named.items() if kinds} == {}


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("isinstance(operation, MemoryOperation)", "memory"),
        ("isinstance(operation, operations.MeshOperation)", "mesh"),
        ("operation['kind'] == 'file'", "file"),
        ("effect.capability.startswith('http.')", "http"),
        ("effect.capability == 'terminal.send'", "terminal"),
        ("from melra.effects.desktop.desktops import Desktops", "computer"),
        ("from melra.effects import browser", "browser"),
        ("import melra.memory.previews", "memory"),
    ],
)
def test_each_way_of_naming_a_kind_is_noticed(source, kind):
    assert kinds_named(source) == {kind}


def test_a_kind_from_outside_the_kernel_goes_from_plan_to_a_verified_receipt(site):
    argv = [sys.executable, "-P", str(Path(__file__).with_name("greeting.py"))]
    ran = subprocess.run(argv, env=site.environment, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    seen = json.loads(ran.stdout)
    receipt = seen["receipt"]

    assert (seen["operations"], seen["planned"]) == ({"greeting": ["leave"]}, "awaiting_approval")
    assert seen["shown"].startswith("Content:\n  | Hello\n")
    assert (site.workspace / "ada.txt").read_text() == "Hello, ada"
    assert (receipt["capability"], receipt["status"]) == ("greeting.leave", "verified_success")
    assert ([each["path"] for each in receipt["changes"]], receipt["undoable"]) == (["ada.txt"], True)
    assert ("file_contains", "state") in [(each["type"], each["strength"]) for each in receipt["evidence"]]
    # What its wire type says of itself is heeded.
    assert (seen["kept"]["words"], seen["asksAgain"]) == (REDACTED_FIELD, {"ada": False, "bob": True})
    assert printed(site.cli("verify"))["counts"]["receipt"] == 1
