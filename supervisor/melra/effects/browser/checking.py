"""Refuse an operation that lacks a field, or has one that its action would ignore."""

import re
from collections.abc import Sequence

from pydantic.alias_generators import to_camel

from melra.contract.browser import BrowserOperation, Target
from melra.contract.errors import MelraError
from melra.effects.handler import refuse_unused_fields

_ON_A_TARGET = ("click", "type", "select", "upload", "download")
_USERS: dict[str, Sequence[str]] = {
    "url": ["navigate", "tab_new"],
    "target": [*_ON_A_TARGET, "fill_form", "press", "inspect", "wait", "screenshot", "scroll"],
    "value": ["type", "select", "wait", "click", "press"],
    "values": ["select"],
    "fields": ["fill_form"],
    "file_paths": ["upload"],
    "key": ["press"],
    "direction": ["scroll"],
    "state": ["wait"],
    "url_contains": ["wait"],
    "tab_index": ["tab_switch", "close"],
    "credential": ["type"],
    "path": ["download"],
    "offset": ["inspect"],
    "accept": [*_ON_A_TARGET, "fill_form", "press"],
}
# Each action needs one field of each group.
_NEEDS: dict[str, list[tuple[str, ...]]] = {
    **{action: [("target",)] for action in _ON_A_TARGET},
    "navigate": [("url",)],
    "wait": [("url_contains", "target", "value")],
    "tab_switch": [("tab_index",)],
    "select": [("target",), ("values", "value")],
    "fill_form": [("fields",)],
    "press": [("key",)],
    "upload": [("target",), ("file_paths",)],
}
_AS_SELECTOR = re.compile(r"aria-ref=(e[0-9]+)")


def check_fields(operation: BrowserOperation) -> None:
    action = operation.action
    refuse_unused_fields(operation, _USERS)
    # For other fields 0 is as good as none. Here it names a tab, which may not be the active one.
    if operation.tab_index == 0 and action not in _USERS["tab_index"]:
        raise _unused("tabIndex", f"is for tab_switch and close, and {action} would ignore it")
    if operation.value and action in ("click", "press") and not operation.accept:
        raise _unused("value", "is the answer to a prompt, which only `accept` gives")
    if operation.value and operation.values:
        raise _unused("value", "would be ignored beside `values`")
    needs = [("target",)] if operation.direction == "into_view" else _NEEDS.get(action, [])
    for group in needs:
        if all(getattr(operation, name) is None for name in group):
            raise _lacks(action, *map(to_camel, group))
    for entry in operation.entries:
        if entry.value is None and entry.credential is None:
            raise _lacks(action, "value", "credential")
        if entry.value is not None and entry.credential:
            raise _unused("value", "would be ignored beside `credential`")
    for target in targets_of(operation):
        given = [name for name, value in target if value]
        if not given or (ref_of(target) and len(given) > 1):
            fix = "Give a `ref` alone, or any of `selector`, `role`, `name` and `text`."
            raise MelraError(
                f"browser_{action}_requires_target", "A target is empty, or mixes both kinds.", fix
            )


def targets_of(operation: BrowserOperation) -> list[Target]:
    return [*filter(None, [operation.target]), *(each.target for each in operation.fields or ())]


def ref_of(target: Target) -> str | None:
    """The `selector` of an entry of `elements` is a reference too."""
    found = _AS_SELECTOR.fullmatch(target.selector or "")
    return found[1] if found else (target.ref or "").strip("[]") or None


def _lacks(action: str, *names: str) -> MelraError:
    spelt = " or ".join(f"`{name}`" for name in names)
    code = re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", names[0])
    return MelraError(f"browser_{action}_requires_{code}", f"{action} needs {spelt}.", "Add it.")


def _unused(name: str, why: str) -> MelraError:
    return MelraError(f"browser_field_unused:{name}", f"`{name}` {why}.", "Leave it out.")
