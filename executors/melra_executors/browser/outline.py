"""Write an accessibility tree as few lines. Pure.

heading "Sign in"
textbox "Name" [e1] = ann
link "Help" [e2] /help
one cell | another | button "Delete" [e3]
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from melra_executors.browser.hints import EDITOR_TEXT
from melra_executors.browser.veiling import Veil

Node = dict[str, Any]

MAX_NAME_CHARS = 200
_MAX_URL_CHARS = 200
_MAX_DEPTH = 200
_MASK = "••••"
_FIELDS = {"textbox", "searchbox", "spinbutton", "slider", "combobox"}
_ACTIVE = {
    *_FIELDS,
    *("button", "link", "checkbox", "radio", "switch", "listbox", "option", "tab", "treeitem"),
    *("menuitem", "menuitemcheckbox", "menuitemradio"),
}
# With no name, these say nothing that their content does not.
_PLAIN = {
    *("generic", "paragraph", "list", "listitem", "table", "rowgroup", "group", "region", "text", "img"),
    *("strong", "emphasis", "code", "superscript", "subscript", "time", "term", "definition", "figure"),
    *("separator", "article", "document", "presentation", "none", "caption", "insertion", "mark"),
}
_TICKED = {"checkbox", "radio", "switch"}
_CELLS = {"cell", "gridcell", "columnheader", "rowheader"}
# What these hold goes on one line.
_INLINE = {"paragraph", "heading", "link", "button", "option", *_CELLS}
_FLAGS = ("checked", "selected", "pressed", "expanded", "disabled", "invalid", "required")


def squeezed(text: str) -> str:
    return " ".join(text.split())


def label_of(node: Node) -> str:
    """Its name, or else the first words that it shows. Never what a field or a frame holds."""
    words, left = "", list[Node | str]([node])
    while left and len(words) < MAX_NAME_CHARS:
        if isinstance(each := left.pop(), str):
            words += f" {each}"
        elif name := each.get("name"):
            words += f" {name}"
        elif each["role"] not in (*_FIELDS, "listbox", "iframe"):
            left += [*reversed(each.get("children", ())), each.get("text", "")]
    return squeezed(words)


def without_passwords(name: str, role: str, passwords: Collection[str]) -> str:
    """A control's name takes in the value of any field that its label holds, a password's too."""
    if role not in (*_TICKED, *_FIELDS):
        return name
    name = f" {name} "
    for password in filter(None, passwords):
        name = name.replace(f" {password} ", f" {_MASK} ")
    return name[1:-1]


@dataclass
class Outliner:
    veil: Veil
    # Gives a node its reference. The second argument is the frame element that it lies in, if any.
    refer: Callable[[Node, Node | None], str]
    # The values of password fields.
    passwords: Collection[str] = ()
    # Playwright's references of nodes that get one of ours, though they are not for acting on.
    wanted: Collection[str] = field(default_factory=set)

    def text(self, nodes: list[Node | str]) -> str:
        return self.veil.over("\n".join(line for part in self._parts(nodes, None, 0) for line in part))

    def _parts(self, nodes: list[Node | str], frame: Node | None, depth: int) -> list[list[str]]:
        """The lines of each. A label beside a box to tick is left out, since it is that box's name."""
        parts = [list(self._lines(each, frame, depth)) for each in nodes]
        for at, each in enumerate(nodes):
            if isinstance(each, dict) and each["role"] in _TICKED:
                name = each.get("name", "")
                for beside in (at + 1, at - 1):
                    if len(name) <= MAX_NAME_CHARS and parts[beside : beside + 1] == [[name]]:
                        parts[beside] = []
                        break
        return parts

    def _lines(self, node: Node | str, frame: Node | None, depth: int) -> Iterator[str]:
        if isinstance(node, str):
            yield from filter(None, [squeezed(node)])
            return
        if depth > _MAX_DEPTH:
            yield "(nested too deeply)"
            return
        role, own = node["role"], squeezed(node.get("text", ""))
        if (placeholder := node.get("placeholder", "")).startswith(EDITOR_TEXT):
            node, own = node | {"placeholder": "", "children": []}, squeezed(placeholder[1:])
        head = self._head(node, frame)
        within = node if role == "iframe" else frame
        parts = self._parts(node.get("children", []), within, depth + 1)
        if role in _FIELDS and own:
            head, own = f"{head} = {_MASK if own in self.passwords else own}", ""
        elif role == "textbox" and any(parts):
            head += " ="
        below = [*filter(None, [own]), *(line for part in parts for line in part)]
        if role in _CELLS and not head and not below:
            below = [*filter(None, [node.get("name", "")])]
        if role == "row" and not any(len(part) > 1 for part in parts):
            below = [" | ".join("".join(part) for part in parts) or own]
        if role in _INLINE or (head and len(below) == 1):
            yield from filter(None, [" ".join(filter(None, [head, *below]))])
        elif head:
            yield head
            yield from (f" {line}" for line in below)
        else:
            yield from below

    def _head(self, node: Node, frame: Node | None) -> str:
        role = node["role"]
        name = without_passwords(node.get("name", ""), role, self.passwords)
        acts = role in _ACTIVE or node.get("cursor") == "pointer" or node.get("ref") in self.wanted
        ref = f"[{self.refer(node, frame)}]" if acts and "ref" in node else ""
        flags = [each if node[each] is True else f"{each}={node[each]}" for each in _FLAGS if node.get(each)]
        flags += ["focused"] * (role in _ACTIVE and "active" in node)
        if role in ("row", *_CELLS):
            name = "" if not ref or node.get("children") else name
        if role in (*_PLAIN, "row", *_CELLS) and not (name or flags):
            return ref
        words = [
            role,
            name and json.dumps(self.veil.over(name, MAX_NAME_CHARS), ensure_ascii=False),
            ref,
            *flags,
        ]
        if placeholder := node.get("placeholder"):
            words.append(f"({self.veil.over(squeezed(placeholder), MAX_NAME_CHARS)})")
        if (url := node.get("url")) not in (None, "#"):
            words.append(self.veil.over(squeezed(url), _MAX_URL_CHARS))
        return " ".join(filter(None, words))
