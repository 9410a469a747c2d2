"""Spell out the characters that a screen would obey or hide."""

import json
import re
import unicodedata

# Controls, and the invisible characters that reorder or hide text.
_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp"})
# Letters and marks that Unicode says to draw as nothing. U+FE0F is left, since emoji are full of it.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0e\uffa0\U000e0100-\U000e01ef]"
)


def escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def visible(text: str, keep: str = "\n\t") -> str:
    """The spelling is valid in a JSON string."""
    shown = "".join(
        escaped(each) if each not in keep and unicodedata.category(each) in _UNSEEN else each for each in text
    )
    return _BLANK.sub(lambda found: escaped(found[0]), shown)
