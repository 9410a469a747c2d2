"""The OAuth routes.

The MCP SDK has handlers for these, but they keep client secrets in the clear, redirect errors to
addresses that nobody has approved, and ignore the `resource` of a token request.
"""

import hmac
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Final, TypeVar

import trio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from melra.contract import times
from melra.contract.errors import MelraError
from melra.contract.request import Principal
from melra.kernel.caller import Caller
from melra.serve.oauth import grants, pages, parsing, redirects
from melra.serve.oauth.allowance import WINDOW_S, Allowance
from melra.serve.oauth.codes import Codes
from melra.serve.oauth.records import Client, RecordFile, Records
from melra.serve.oauth.refusal import Refusal

T = TypeVar("T")

REGISTRATIONS_PER_MINUTE: Final = 30
WRONG_TOKENS_PER_MINUTE: Final = 10
_RESOURCE_METADATA: Final = "/.well-known/oauth-protected-resource"
_LOOPBACK_ORIGIN: Final = re.compile(redirects.LOOPBACK_ORIGIN)
_GRANT_TYPES: Final = ["authorization_code", "refresh_token"]

_log = logging.getLogger(__name__)


class OAuth:
    def __init__(
        self, home: Path, base_url: str, operator_token: str, *, clock: Callable[[], datetime] = times.now
    ) -> None:
        self._file = RecordFile(home)
        # A damaged file is better found now than at the first sign-in.
        self._file.read()
        self._base_url = base_url.rstrip("/")
        self._resource = f"{self._base_url}/mcp"
        self._operator_hash = grants.hashed(operator_token)
        self._clock = clock
        self._codes = Codes()
        self._registrations = Allowance(REGISTRATIONS_PER_MINUTE, "registrations")
        self._wrong_tokens = Allowance(WRONG_TOKENS_PER_MINUTE, "wrong tokens")
        self._writer = trio.CapacityLimiter(1)
        self._last_warning = ""
        self.routes = [
            self._route(_RESOURCE_METADATA, "GET", self._describe_resource),
            self._route(f"{_RESOURCE_METADATA}/mcp", "GET", self._describe_resource),
            self._route("/.well-known/oauth-authorization-server", "GET", self._describe_server),
            self._route("/oauth/register", "POST", self._register),
            self._route("/oauth/authorize", "GET POST", self._authorize, pages.refused),
            self._route("/oauth/token", "POST", self._token),
        ]

    def resource_metadata_url(self, host: str) -> str:
        """For a request with this Host header."""
        return self._origin(host) + _RESOURCE_METADATA

    def caller_of(self, bearer: str) -> Caller | None:
        try:
            client = grants.holder(self._file.read(), bearer, self._resource, self._clock())
        except MelraError as error:
            self._warn(error)
            return None
        if client is None:
            return None
        named = Principal(kind="harness", id=f"{client.name}#{client.id[:8]}")
        return Caller(f"oauth:{client.id}", shares=True, client=named)

    def _route(
        self,
        path: str,
        methods: str,
        answer: Callable[[Request, str], Awaitable[Response]],
        refuse: Callable[[Refusal], Response] | None = None,
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            origin = self._origin(request.headers.get("host", ""))
            try:
                try:
                    if request.headers.get("origin", origin) != origin:
                        raise Refusal("access_denied", "A page of another site may not call this.", 403)
                    response = await answer(request, origin)
                except MelraError as error:
                    self._warn(error)
                    # Its cause names a path, which is no business of a caller with no token.
                    raise Refusal("server_error", f"{error.code}. See the server's log.", 500) from None
            except Refusal as refusal:
                response = (refuse or _as_json)(refusal)
                if refusal.status == 429:
                    response.headers["Retry-After"] = str(WINDOW_S)
            response.headers["Cache-Control"] = "no-store"
            return response

        return Route(path, endpoint, methods=methods.split())

    async def _describe_resource(self, request: Request, origin: str) -> Response:
        return JSONResponse(
            {
                "resource": f"{origin}/mcp",
                "resource_name": "MELRA",
                "authorization_servers": [origin],
                "bearer_methods_supported": ["header"],
            }
        )

    async def _describe_server(self, request: Request, origin: str) -> Response:
        return JSONResponse(
            {
                "issuer": origin,
                "authorization_endpoint": f"{origin}/oauth/authorize",
                "token_endpoint": f"{origin}/oauth/token",
                "registration_endpoint": f"{origin}/oauth/register",
                "response_types_supported": ["code"],
                "grant_types_supported": _GRANT_TYPES,
                "token_endpoint_auth_methods_supported": ["none"],
                "code_challenge_methods_supported": ["S256"],
                "authorization_response_iss_parameter_supported": True,
            }
        )

    async def _register(self, request: Request, origin: str) -> Response:
        name, uris = parsing.registration(await request.body())
        self._registrations.check()
        self._registrations.spend()
        client = await self._change(lambda records: grants.register(records, name, uris, self._clock()))
        registered = {
            "client_id": client.id,
            "client_id_issued_at": int(client.registered_at.timestamp()),
            "client_name": name,
            "redirect_uris": uris,
            "response_types": ["code"],
            "grant_types": _GRANT_TYPES,
            # A secret that anyone can have for the asking would prove nothing.
            "token_endpoint_auth_method": "none",
        }
        return JSONResponse(registered, 201)

    async def _authorize(self, request: Request, origin: str) -> Response:
        deciding = request.method == "POST"
        given = parsing.fields(await request.body() if deciding else request.scope["query_string"])
        asked = parsing.authorization(given, grants.known(self._file.read(), given.get("client_id", "")))
        _check_resource(given, origin)
        if not deciding:
            return pages.consent(asked)
        if given.get("decision") == "allow":
            # Nothing is awaited between these, or guesses sent together would all be tried.
            self._wrong_tokens.check()
            if not hmac.compare_digest(grants.hashed(given.get("token", "").strip()), self._operator_hash):
                self._wrong_tokens.spend()
                return pages.consent(asked, wrong_token=True)
            now = self._clock()
            approved_at = await self._change(lambda records: grants.approve(records, asked.client.id, now))
            answer = {"code": self._codes.issue(asked, approved_at, now)}
        else:
            answer = {"error": "access_denied"}
        answer |= {"state": asked.state} if asked.state else {}
        location = redirects.with_answer(asked.redirect_uri, {**answer, "iss": origin})
        # 303, so that the browser does not send the form, and the token in it, on to the client.
        return Response(status_code=303, headers={"Location": location})

    async def _token(self, request: Request, origin: str) -> Response:
        given = parsing.fields(await request.body())
        if given.get("grant_type") not in _GRANT_TYPES:
            raise Refusal("unsupported_grant_type", f"grant_type must be {' or '.join(_GRANT_TYPES)}.")
        client_id = grants.known(self._file.read(), given.get("client_id", "")).id
        _check_resource(given, origin)
        exchange = self._redeem if given["grant_type"] == "authorization_code" else self._refresh
        tokens = await self._change(lambda records: exchange(grants.known(records, client_id), given))
        if tokens is None:
            raise Refusal("invalid_grant", "It is wrong, spent, expired or revoked. Ask for consent again.")
        issued = {
            "token_type": "Bearer",
            "access_token": tokens.access,
            "expires_in": int(grants.ACCESS_LIFE.total_seconds()),
            "refresh_token": tokens.refresh,
        }
        return JSONResponse(issued)

    def _redeem(self, client: Client, given: Mapping[str, str]) -> grants.Tokens | None:
        code = self._codes.proven(given, self._clock())
        if code is None or client.approved_at != code.approved_at:
            return None
        if code.spent:
            grants.end_family(client, code.family)
            return None
        code.spent = True
        return grants.issue(client, code.family, self._resource, self._clock())

    def _refresh(self, client: Client, given: Mapping[str, str]) -> grants.Tokens | None:
        return grants.rotate(client, given.get("refresh_token", ""), self._resource, self._clock())

    def _origin(self, host: str) -> str:
        """A client insists on the address that it was given, which may say `localhost`, or be forwarded."""
        return named if _LOOPBACK_ORIGIN.fullmatch(named := f"http://{host.lower()}") else self._base_url

    async def _change(self, change: Callable[[Records], T]) -> T:
        def on_disk() -> T:
            with self._file.changing() as records:
                return change(records)

        return await trio.to_thread.run_sync(on_disk, limiter=self._writer)

    def _warn(self, error: MelraError) -> None:
        if str(error) != self._last_warning:
            self._last_warning = str(error)
            _log.warning("%s", error)


def _check_resource(given: Mapping[str, str], origin: str) -> None:
    """Another server must not be able to send its clients here for a token, and then use that."""
    if given.get("resource", origin).removesuffix("/").removesuffix("/mcp") != origin:
        raise Refusal("invalid_target", f"The only resource here is {origin}/mcp.")


def _as_json(refusal: Refusal) -> Response:
    return JSONResponse({"error": refusal.error, "error_description": refusal.description}, refusal.status)
