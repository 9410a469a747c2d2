"""Read a definition, in JSON or YAML, from a file or stdin."""

import re
import sys
from pathlib import Path

from melra.cli import shell
from melra.contract.documents import MAX_DOCUMENT_BYTES, document_text, parse_document, read_bounded
from melra.contract.errors import MelraError
from melra.contract.workflow import Definition, parse_definition

_WHAT = "definition"
# An object, or a comment before one.
_JSON_START = re.compile(r"\s*[{/]")


def read_definition(path: Path | None) -> Definition:
    if path is not None and str(path) != shell.STDIN:
        data, source, suffix = read_bounded(path, what=_WHAT), str(path), path.suffix.lower()
    elif sys.stdin.isatty():
        raise MelraError("usage", "There is no definition.", "Pass `--definition FILE`, or pipe one in.")
    else:
        data, source, suffix = sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1), "stdin", ""
    looks_like_json = _JSON_START.match(document_text(data, what=_WHAT, source=source))
    if suffix == ".json" or (looks_like_json and suffix not in (".yaml", ".yml")):
        return parse_definition(parse_document(data, what=_WHAT, source=source))
    from melra.contract.yaml_documents import parse_yaml_document

    return parse_definition(parse_yaml_document(data, what=_WHAT, source=source))
