"""Authorization codes. They live for two minutes, so only in memory."""

import base64
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Final

from melra.serve.oauth.grants import hashed, new_secret
from melra.serve.oauth.parsing import Authorization

CODE_LIFE: Final = timedelta(minutes=2)
_MAX_CODES: Final = 100
_VERIFIER: Final = re.compile(r"[\w.~-]{43,128}", re.ASCII)


@dataclass
class Code:
    asked: Authorization
    # The client's, so that a code from before a revocation is not revived by the next consent.
    approved_at: datetime
    expires_at: datetime
    # Of the tokens that it buys.
    family: str = field(default_factory=new_secret)
    spent: bool = False


class Codes:
    def __init__(self) -> None:
        self._by_hash: dict[str, Code] = {}

    def issue(self, asked: Authorization, approved_at: datetime, now: datetime) -> str:
        if len(self._by_hash) == _MAX_CODES:
            del self._by_hash[next(iter(self._by_hash))]
        secret = new_secret()
        self._by_hash[hashed(secret)] = Code(asked, approved_at, now + CODE_LIFE)
        return secret

    def proven(self, given: Mapping[str, str], now: datetime) -> Code | None:
        """The code in a token request, if that comes from whoever asked for it. It may be spent."""
        code = self._by_hash.get(hashed(given.get("code", "")))
        verifier = given.get("code_verifier", "")
        if code is None or now >= code.expires_at or not _VERIFIER.fullmatch(verifier):
            return None
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
        asked = code.asked
        # OAuth 2.1 dropped redirect_uri from this request, and older clients still send it.
        shown = (given.get("client_id"), given.get("redirect_uri", asked.redirect_uri), challenge)
        return code if shown == (asked.client.id, asked.redirect_uri, asked.challenge) else None
