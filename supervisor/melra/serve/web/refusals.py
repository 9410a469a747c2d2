"""A refusal, and its form in HTTP."""

from collections.abc import Mapping

from starlette.responses import JSONResponse, Response

from melra.contract.errors import MelraError
from melra.store.database import StoreUnavailable

_STATUSES = {
    "unauthorized": 401,
    "console_not_allowed": 403,
    "host_not_allowed": 403,
    "origin_not_allowed": 403,
    "mcp_session_belongs_to_another_client": 403,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "request_too_large": 413,
    "upgrade_required": 426,
    "headers_too_large": 431,
    "internal_error": 500,
}


class Refusal(MelraError):
    """One whose answer has headers or fields of its own."""

    def __init__(
        self,
        code: str,
        cause: str,
        fix: str,
        *,
        headers: Mapping[str, str],
        fields: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(code, cause, fix)
        self.headers = headers
        self.fields = fields or {}


def status_of(error: MelraError) -> int:
    if isinstance(error, StoreUnavailable):
        return 503
    if error.code.startswith("too_many_"):
        return 429
    return 404 if error.code.endswith("not_found") else _STATUSES.get(error.code, 400)


def response_to(error: MelraError) -> Response:
    headers, fields = (error.headers, error.fields) if isinstance(error, Refusal) else ({}, {})
    return JSONResponse({"error": error.code, "detail": error.advice, **fields}, status_of(error), headers)


def require_method(method: str, *allowed: str) -> None:
    if method not in allowed:
        names = ", ".join(allowed)
        cause, fix = "This path does not take that method.", f"Use {names}."
        raise Refusal("method_not_allowed", cause, fix, headers={"Allow": names})
