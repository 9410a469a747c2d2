"""What strangers send to the OAuth routes. The listener has already limited a body's size and time."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final
from urllib.parse import parse_qsl

from melra.serve.oauth import redirects
from melra.serve.oauth.records import Client
from melra.serve.oauth.refusal import Refusal

MAX_REDIRECT_URIS: Final = 10
MAX_NAME_CHARS: Final = 100
_MAX_FIELDS: Final = 32
_CHALLENGE: Final = re.compile(r"[\w-]{43}", re.ASCII)
_STATE: Final = re.compile(r"[ -~]{0,2048}")


@dataclass(frozen=True)
class Authorization:
    """A client's request for consent."""

    client: Client
    redirect_uri: str
    challenge: str
    state: str


def fields(encoded: bytes) -> dict[str, str]:
    """Of a query or a form. An empty one counts as absent (RFC 6749, section 3.1)."""
    try:
        pairs = parse_qsl(encoded.decode(), errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise Refusal("invalid_request", "The parameters are too many, or are not UTF-8.") from None
    if len(found := dict(pairs)) < len(pairs):
        raise Refusal("invalid_request", "A parameter is given twice.")
    return found


def registration(content: bytes) -> tuple[str, list[str]]:
    """The name and the redirect URIs. The rest is the server's to choose (RFC 7591, section 3.2.1)."""
    try:
        metadata = json.loads(content)
    except (ValueError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict) or not isinstance(name := metadata.get("client_name") or "", str):
        raise Refusal("invalid_client_metadata", "Send a JSON object, whose client_name is a string.")
    uris = metadata.get("redirect_uris")
    if not (
        isinstance(uris, list)
        and 0 < len(uris) <= MAX_REDIRECT_URIS
        and all(isinstance(uri, str) and redirects.is_allowed(uri) for uri in uris)
    ):
        raise Refusal(
            "invalid_redirect_uri",
            f"redirect_uris takes 1 to {MAX_REDIRECT_URIS} addresses of up to {redirects.MAX_URI_CHARS} "
            "characters: http on loopback, https, or an app's own scheme, with no user and no fragment.",
        )
    # The name goes on a page, a terminal and receipts, where `/` and `#` divide a chain of identities.
    shown = "".join(each if each.isprintable() and each not in "/#" else " " for each in name)
    return " ".join(shown.split())[:MAX_NAME_CHARS].rstrip() or "unnamed", uris


def authorization(given: Mapping[str, str], client: Client) -> Authorization:
    uri = given.get("redirect_uri") or (client.redirect_uris[0] if len(client.redirect_uris) == 1 else "")
    if not any(redirects.matches(uri, registered) for registered in client.redirect_uris):
        raise Refusal("invalid_request", "redirect_uri is not one that this client registered.")
    if given.get("response_type") != "code":
        raise Refusal("unsupported_response_type", "response_type must be `code`.")
    challenge = given.get("code_challenge", "")
    if given.get("code_challenge_method") != "S256" or not _CHALLENGE.fullmatch(challenge):
        raise Refusal("invalid_request", "Send a code_challenge, with the code_challenge_method S256.")
    if not _STATE.fullmatch(state := given.get("state", "")):
        raise Refusal("invalid_request", "state takes up to 2048 printable ASCII characters.")
    return Authorization(client, uri, challenge, state)
