"""A configuration file's content: its data, and a way to change that and nothing else."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from melra.clients.formats.json_text import JsonText
from melra.clients.formats.spans import Malformed, Uneditable, line_number
from melra.clients.formats.toml_text import TomlText
from melra.clients.values import ABSENT, Keys, differences, is_within_bounds, same
from melra.contract.errors import MelraError

# `json` takes comments and trailing commas, whether or not the client does.
Syntax = Literal["json", "json5", "toml", "yaml"]
BY_HAND = "Change it by hand; `melra setup --client generic` prints an entry to adapt."
_SOMEWHERE = "in a value, or is nested too deeply, or repeats too much through its aliases"
# UTF-32 comes first, because its little-endian forms begin like those of UTF-16.
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


class _Format(Protocol):
    def parse(self, text: str) -> Any: ...
    def put(self, text: str, keys: Keys, value: Any) -> str: ...
    def drop(self, text: str, keys: Keys) -> str: ...


@dataclass(frozen=True)
class Document:
    path: Path
    syntax: Syntax
    encoding: str
    # The byte order mark, if there is one.
    mark: str
    text: str
    data: dict[str, Any]

    @classmethod
    def parse(cls, path: Path, syntax: Syntax, content: bytes) -> Self:
        encoding = _encoding_of(content)
        try:
            marked = _decoded(content, encoding)
            text = marked.lstrip("\ufeff")
            data = _format(syntax).parse(text)
            if not isinstance(data, dict):
                raise Malformed(1, "the file must hold keys and values")
            if not is_within_bounds(data):
                raise ValueError
        except (Malformed, RecursionError, ValueError) as error:
            fault = f"at {error}" if isinstance(error, Malformed) else _SOMEWHERE
            raise MelraError(
                "client_config_malformed",
                f"{path} has a fault {fault}.",
                "It was left alone. Correct it, then run the command again.",
            ) from None
        return cls(path, syntax, encoding, marked[: len(marked) - len(text)], text, data)

    @property
    def content(self) -> bytes:
        return (self.mark + self.text).encode(self.encoding, _errors(self.encoding))

    def holding(self, wanted: dict[str, Any]) -> Self:
        """This document, with the least change of text that makes it mean exactly `wanted`."""
        form, text = _format(self.syntax), self.text
        try:
            for keys, value in differences(self.data, wanted):
                text = form.drop(text, keys) if value is ABSENT else form.put(text, keys, value)
                # Each splice counts on a valid text.
                data = form.parse(text)
            if text != self.text and not same(data, wanted):
                raise Uneditable
        except (Malformed, Uneditable):
            raise MelraError(
                "client_config_uneditable",
                f"{self.path} is written so that this change would alter more, as with a YAML anchor or a "
                "repeated key, and was left alone.",
                BY_HAND,
            ) from None
        return replace(self, text=text, data=wanted)


def _format(syntax: Syntax) -> _Format:
    if syntax == "yaml":
        from melra.clients.formats.yaml_text import YamlText

        return YamlText()
    return TomlText() if syntax == "toml" else JsonText(json5=syntax == "json5")


def _encoding_of(content: bytes) -> str:
    for encoding in _WIDE_ENCODINGS:
        # Without a mark, the zero bytes of the first character give the encoding away.
        first = content[: len(" ".encode(encoding))].decode(encoding, "replace")
        if first == "\ufeff" or "\0" < first < "\x7f":
            return encoding
    return "utf-8"


def _errors(encoding: str) -> str:
    """Bytes of a legacy code page, as in a comment, pass through untouched."""
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"


def _decoded(content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding, _errors(encoding))
    except UnicodeDecodeError as error:
        before = content[: error.start].decode(encoding, "replace")
        raise Malformed(line_number(before, len(before)), f"this is not {encoding.upper()} text") from None
