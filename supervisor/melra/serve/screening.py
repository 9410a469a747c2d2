"""Answer the messages that the SDK would drop, misread or refuse without saying why."""

import codecs
import json
import re

import mcp_types as types
from pydantic_core import from_json

from melra.contract.documents import MAX_DOCUMENT_BYTES
from melra.contract.errors import MelraError

# How much of each end of a message is searched for its id.
ID_BYTES = 256
_ID = rb'"id"\s*:\s*(0|-?[1-9]\d*|"[ !#-\[\]-~]*")(?=\s*[,}])'
_ID_FIRST = re.compile(rb"[^{]*\{[^{]*?" + _ID)
_ID_LAST = re.compile(_ID + rb"[^{}]*\}\s*$")
_TOO_LARGE = "request_too_large"


def screened(message: bytearray, *, oversized: bool) -> str:
    """The message's text, if it is JSON within the limits."""
    if oversized or len(message) > MAX_DOCUMENT_BYTES:
        cause = f"The message is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes."
        raise MelraError(_TOO_LARGE, cause, "Send less in one call.")
    try:
        # Strictly: with its bad bytes replaced, a write would be verified and yet not be what was sent.
        text = message.removeprefix(codecs.BOM_UTF8).decode()
        from_json(text)
    except UnicodeDecodeError as error:
        cause = f"The message is not UTF-8, from byte {error.start + 1} on."
        raise MelraError("request_malformed", cause, "Send UTF-8, and binary content as base64.") from None
    except ValueError as error:
        if "recursion limit" in str(error):
            raise MelraError("request_too_deep", "The message is nested too deeply.", "Flatten it.") from None
        fix = "Send one JSON object to a line, with no half of a surrogate pair in its strings."
        raise MelraError("request_malformed", f"The message is not JSON: {error}.", fix) from None
    return text


def refusal(message: bytearray, error: MelraError) -> str:
    """A JSON-RPC error. It has the message's id if that can be found, or the caller would wait for ever."""
    found = _ID_FIRST.match(message[:ID_BYTES]) or _ID_LAST.search(message[-ID_BYTES:])
    code = types.INVALID_REQUEST if error.code == _TOO_LARGE else types.PARSE_ERROR
    reply = {"id": json.loads(found[1]) if found else None, "error": {"code": code, "message": str(error)}}
    return json.dumps({"jsonrpc": "2.0", **reply}) + "\n"
