"""The product's source, read and not run."""

import ast
from functools import cache

from tests.support.installing import CHECKOUT

# Stands for the part of a text that is filled in at run time.
HOLE = "*"


@cache
def modules():
    """Each module's tree, by a path such as `melra/cli/main.py`."""
    return {
        str(path.relative_to(top)): ast.parse(path.read_text())
        for top in (CHECKOUT / "supervisor", CHECKOUT / "executors")
        for path in top.rglob("*.py")
    }


@cache
def nodes_of(tree):
    """Most nodes are of no use here, and walking a tree is the slow part."""
    return [node for node in ast.walk(tree) if not isinstance(node, ast.Name | ast.Load | ast.Attribute)]


def strings(tree):
    return {
        node.value for node in nodes_of(tree) if isinstance(node, ast.Constant) and type(node.value) is str
    }


def assignments(tree):
    """Every value that each name is given, in any scope."""
    names = {}
    for node in nodes_of(tree):
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                names.setdefault(name, []).append(value)
            case ast.Assign([ast.Tuple([ast.Name(name), *_])], ast.Tuple([value, *_])):
                names.setdefault(name, []).append(value)
    return names


def spellings(node, names):
    """Each text that an expression can give, as far as that shows."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.Name(name):
            return [text for value in names.get(name, ()) for text in spellings(value, {})]
        case ast.IfExp(_, one, other) | ast.BoolOp(_, [*_, one, other]):
            return spellings(one, names) + spellings(other, names)
        case ast.FormattedValue(value):
            return spellings(value, {}) or [HOLE]
        case ast.JoinedStr(parts):
            texts = [""]
            for part in parts:
                texts = [text + more for text in texts for more in spellings(part, names)]
            return texts
    return []
