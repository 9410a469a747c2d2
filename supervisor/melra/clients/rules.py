"""Tables of permissions in which a key is a pattern, and the last one that matches wins."""

from fnmatch import fnmatchcase
from typing import Any

from melra.clients.formats.document import Document
from melra.clients.model import BuiltinTools, Setting
from melra.clients.values import dotted, quoted, value_at
from melra.contract.errors import MelraError


def spelt_out(builtin: BuiltinTools, data: dict[str, Any]) -> tuple[Setting, ...]:
    """One word in the table's place is short for a rule on everything, and leaves no room for others."""
    if builtin.ordered_rules and isinstance(word := value_at(data, builtin.ordered_rules), str):
        return (Setting(builtin.ordered_rules, {"*": word}),)
    return ()


def require_last_word(builtin: BuiltinTools, edited: Document) -> None:
    """Moving one of the user's rules would part it from its comments, so that is left to them."""
    if not (keys := builtin.ordered_rules):
        return
    # The order that counts is the text's.
    table = value_at(Document.parse(edited.path, edited.syntax, edited.content).data, keys)
    for setting in builtin.settings:
        tool = str(setting.keys[-1])
        last = next(pattern for pattern in reversed(table) if fnmatchcase(tool, pattern))
        if table[last] != setting.value:
            raise MelraError(
                "client_config_unexpected",
                f"In {edited.path}, the rule {quoted(last)} comes after {quoted(tool)} and would overrule "
                "its denial, since the last match wins. It was left alone.",
                f"Move {quoted(last)} to the top of `{dotted(keys)}`, then run the command again.",
            )
