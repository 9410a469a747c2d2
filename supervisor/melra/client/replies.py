"""Turn what a supervisor sent into a result or an error."""

import json
from typing import Any, Final

import httpx2
from mcp_types import CallToolResult

from melra.client.errors import MelraUnavailableError, refusal, refusal_advising, refusal_in, unreadable
from melra.contract.errors import MelraError

_ERROR_KEY: Final = "melra/error"


class Screened(httpx2.RequestError):
    """Carries an error through the MCP SDK, to the call whose request met it."""

    def __init__(self, error: MelraError) -> None:
        super().__init__(error.code)
        self.error = error


async def screen(response: httpx2.Response) -> None:
    """It comes before the MCP SDK, which would follow some redirects, and drop the body of an error."""
    status = response.status_code
    if 300 <= status < 400:
        cause = f"The server answered HTTP {status}, and no redirect is followed."
        raise Screened(MelraUnavailableError("redirect_refused", cause, "Give the final address as `url`."))
    if status >= 400:
        raise Screened(_refusal_over_http(await response.aread()) or unreadable(f"it is HTTP {status}"))


def _refusal_over_http(body: bytes) -> MelraError | None:
    match _parsed(body):
        case {"error": str(code), "detail": str(advice)}:
            return refusal_advising(code, advice)
        case {"error": {"message": str(line)}}:
            return refusal_in(line)
    return None


def result_of(reply: CallToolResult) -> dict[str, Any]:
    first, *later = [block.text for block in reply.content if block.type == "text"] or [""]
    if reply.is_error:
        match (reply.meta or {}).get(_ERROR_KEY):
            case {"code": str(code), "cause": str(cause), "fix": str(fix)}:
                raise refusal(code, cause, fix)
        raise refusal_advising(first, later[0]) if later else refusal_in(first) or refusal(first, "", "")
    if not isinstance(result := _parsed(first), dict):
        raise unreadable("it is not a JSON object")
    images = [
        {"mimeType": each.mime_type, "data": each.data} for each in reply.content if each.type == "image"
    ]
    return result | ({"images": images} if images else {}) | ({"imageNote": later[0]} if later else {})


def _parsed(text: str | bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
