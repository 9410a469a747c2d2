"""A plan in lines for a person."""

import json
from typing import Any

from melra.clients.planning import Plan
from melra.clients.values import ABSENT, Keys, dotted, quoted, same, value_at


def preview(plan: Plan) -> list[str]:
    """By key, and not as a diff, whose context would put other servers' tokens on the screen."""
    if plan.config_path is None:
        return json.dumps(plan.config, indent=2, ensure_ascii=False).split("\n") if plan.config else []
    lines = []
    for change in plan.changes:
        if change.is_needed:
            verb = "create" if change.before is None else "delete" if change.after is None else "change"
            lines.append(f"{plan.client.title}: {verb} {change.path}")
            lines += _changed_keys(plan, change.removes, (), change.old_data, change.new_data)
    return lines


def _changed_keys(plan: Plan, removes: bool, keys: Keys, old: Any, new: Any) -> list[str]:
    """Only setup's own values are shown. One of the user's may be a secret, whether it goes or comes back."""
    if same(old, new):
        return []
    if new is ABSENT:
        return [f"  - {dotted(keys)}"]
    if isinstance(new, dict) and (isinstance(old, dict) or (new and not removes)):
        names = {**new, **(old if isinstance(old, dict) else {})}
        changes = (((*keys, key), value_at(old, (key,)), new.get(key, ABSENT)) for key in names)
        return [line for each in changes for line in _changed_keys(plan, removes, *each)]
    if isinstance(old, list) and isinstance(new, list):
        if len(old) == len(new) and all(isinstance(item, dict) for item in new):
            pairs = enumerate(zip(old, new, strict=True))
            return [line for at, pair in pairs for line in _changed_keys(plan, removes, (*keys, at), *pair)]
        kept = [item for item in old if item in new]
        if not removes and kept == old and len(old) < len(new):
            return [f"  + {dotted(keys)}: {quoted(item)}" for item in new if item not in old]
        if removes and kept == new:
            return [f"  - {dotted(keys)}: {_named(item)}" for item in old if item not in new]
        ours = value_at(plan.config, keys)
        new = [item if item not in old or (ours is not ABSENT and item in ours) else "..." for item in new]
    sign = "+" if old is ABSENT else "~"
    return [f"  {sign} {dotted(keys)}: restored" if removes else f"  {sign} {dotted(keys)} = {quoted(new)}"]


def _named(item: Any) -> str:
    return quoted(item.get("name", item) if isinstance(item, dict) else item)
