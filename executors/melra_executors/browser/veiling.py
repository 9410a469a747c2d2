"""Hide the passwords that a browser has been given, in the spellings that pages commonly give them. Pure."""

from __future__ import annotations

import re
from html.entities import codepoint2name
from typing import Any

from melra_executors.masking import base64_pieces

HIDDEN = "[PASSWORD]"


class Veil:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def add(self, secret: str) -> None:
        self._secrets.add(secret)
        longest_first = sorted(self._secrets, key=len, reverse=True)
        spellings = [each for secret in longest_first for each in (_spelt(secret), *_encoded(secret))]
        # A style can change the case of text.
        self._pattern = re.compile("|".join(spellings), re.IGNORECASE)

    def is_in(self, text: str) -> bool:
        return bool(self._pattern and self._pattern.search(text))

    def over(self, text: str, most: int | None = None) -> str:
        """As valid Unicode. It is cut only afterwards, or the start of a password could be left."""
        hidden = self._pattern.sub(HIDDEN, text) if self._pattern else text
        return hidden[:most].encode(errors="replace").decode()

    def over_all(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.over_all(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.over_all(item) for item in value]
        return self.over(value) if isinstance(value, str) else value


def _spelt(secret: str) -> str:
    """Each character as it is, or escaped for a URL, for HTML or for JSON. Spaces may have been joined."""
    return f"(?:{_escapes(' ')}|[\\s+]){{1,256}}".join(
        "".join(f"(?:{re.escape(each)}|{_escapes(each)})" for each in word) for word in secret.split()
    )


def _escapes(character: str) -> str:
    number, units = ord(character), character.encode("utf-16-be").hex()
    forms = [
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        f"&#0*{number};|&#x0*{number:x};",
        "".join(f"\\\\u{units[at : at + 4]}" for at in range(0, len(units), 4)),
    ]
    if number > 127:
        # From a page that names no encoding, or an old one.
        forms += [f"%{byte:02x}" for byte in character.encode("cp1252", "ignore")]
        forms.append(re.escape(character.encode().decode("cp1252", "replace")))
    if name := "apos" if character == "'" else codepoint2name.get(number):
        forms.append(f"&{name};")
    if character in "\"'\\/":
        forms.append(re.escape(f"\\{character}"))
    return "|".join(forms)


def _encoded(secret: str) -> list[str]:
    return [piece.decode().replace("+", "[-+]").replace("/", "[_/]") for piece in base64_pieces(secret)]
