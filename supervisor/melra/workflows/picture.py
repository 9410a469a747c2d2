"""A run as a Mermaid flowchart. It shows ids, kinds and statuses, and nothing of any request."""

import re

from melra.contract.workflow import CompensationNode, ConditionNode, Definition
from melra.contract.workflow_run import WorkflowRun

_BOX = ("[", "]")
_SHAPES = {
    "approval": ("{{", "}}"),
    "condition": ("{", "}"),
    "parallel": ("[[", "]]"),
    "bounded_loop": ("[[", "]]"),
    "checkpoint": ("[(", ")]"),
    "compensation": ("(", ")"),
    "human_input": ("[/", "/]"),
    "delegation": ("[/", "/]"),
}
_FILLS = {
    "done": ("#d3f2d9", ("verified_complete",)),
    "busy": ("#cfe8fc", ("running",)),
    "waiting": ("#fdefc3", ("awaiting_approval", "awaiting_input", "recovery_required")),
    "broken": ("#f9d2d0", ("failed",)),
    "over": ("#e4e4e4", ("skipped", "cancelled", "compensated")),
}


def mermaid(definition: Definition, run: WorkflowRun) -> str:
    # Names of our own, since a node may be called `end`, `graph` or `a--b`.
    names = {node.id: f"n{number}" for number, node in enumerate(definition.nodes)}
    lines = []
    for node in definition.nodes:
        opening, closing = _SHAPES.get(node.type, _BOX)
        state = f"{node.type}, {run.nodes[node.id].status}".replace("_", " ")
        lines.append(f'{names[node.id]}{opening}"{_escaped(node.id)}<br/>{state}"{closing}')
    for node in definition.nodes:
        arrows = dict.fromkeys(node.depends_on, "-->")
        if isinstance(node, CompensationNode):
            arrows[node.for_node_id] = "-. undone by .->"
        elif isinstance(node, ConditionNode):
            arrows[node.source_node_id] = "-- tested by -->"
        lines += [f"{names[source]} {arrow} {names[node.id]}" for source, arrow in arrows.items()]
    for style, (fill, statuses) in _FILLS.items():
        if members := [name for node_id, name in names.items() if run.nodes[node_id].status in statuses]:
            lines += [f"classDef {style} fill:{fill},color:#111", f"class {','.join(members)} {style}"]
    return "\n    ".join(["flowchart TD", *lines])


def _escaped(text: str) -> str:
    """Mermaid reads a label as Markdown and HTML, even in quotes."""
    return re.sub(r"[^A-Za-z0-9-]", lambda found: f"#{ord(found[0])};", text)
