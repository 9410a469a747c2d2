"""Who may be served: the checks on Host and Origin, and the token."""

import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass

from starlette.requests import Request

from melra.contract.errors import MelraError
from melra.kernel.caller import Caller
from melra.serve.oauth import OAuth
from melra.serve.web.refusals import Refusal

# With any port, since a forwarded one differs. It is a name that a rebinding page cannot choose.
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    # None where the peer's credentials are enough.
    token: str | None = None
    # Whether the read API shows the token's holder every task of the workspace.
    token_is_operators: bool = False
    oauth: OAuth | None = None
    # Told of each caller once it has been let in.
    admitted: Callable[[Caller], None] = lambda _: None

    def caller(self, request: Request, peer: Caller) -> Caller:
        """`peer` is who the connection is served as, given the listener's token."""
        if self.token is None:
            return peer
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        offered = bearer or request.query_params.get("token", "")
        if hmac.compare_digest(offered.encode(errors="replace"), self.token.encode()):
            return peer
        if bearer and self.oauth and (client := self.oauth.caller_of(bearer)):
            return client
        metadata = self.oauth.resource_metadata_url(request.headers["host"]) if self.oauth else None
        raise Refusal(
            "unauthorized",
            "The token is wrong." if offered else "The request has no token.",
            "Send `Authorization: Bearer TOKEN`, with MELRA_HTTP_TOKEN or the one printed at start.",
            headers={"WWW-Authenticate": f'Bearer resource_metadata="{metadata}"' if metadata else "Bearer"},
            fields={"oauth": metadata} if metadata else None,
        )


def check_host(request: Request) -> None:
    if not _LOOPBACK_HOST.fullmatch(request.headers.get("host", "")):
        raise MelraError("host_not_allowed", "The Host header names another server.", "Use `localhost`.")


def check_origin(request: Request) -> None:
    own = f"http://{request.headers['host']}".lower()
    if any(origin.lower() != own for origin in request.headers.getlist("origin")):
        raise MelraError(
            "origin_not_allowed", "The request comes from another site's page.", "Call from a program."
        )
