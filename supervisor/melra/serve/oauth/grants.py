"""The life of a client and of its tokens, as changes to the records. Nothing here touches a disk."""

import hashlib
import secrets
from datetime import datetime, timedelta
from typing import Final, NamedTuple
from uuid import uuid4

from melra.serve.oauth.records import Client, Grant, Records
from melra.serve.oauth.refusal import Refusal

ACCESS_LIFE: Final = timedelta(hours=1)
REFRESH_LIFE: Final = timedelta(days=30)
MAX_UNAPPROVED: Final = 100
MAX_APPROVED: Final = 100
MAX_GRANTS_PER_CLIENT: Final = 20


class Tokens(NamedTuple):
    access: str
    refresh: str


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def hashed(secret: str) -> str:
    """A secret has 256 random bits, so a plain hash is safe both to store and to compare."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def register(records: Records, name: str, redirect_uris: list[str], now: datetime) -> Client:
    """Anyone may, so room is made only among those that nobody has approved."""
    client = Client(id=str(uuid4()), name=name, redirect_uris=redirect_uris, registered_at=now)
    records.clients.append(client)
    for oldest in [each for each in records.clients if each.approved_at is None][:-MAX_UNAPPROVED]:
        records.clients.remove(oldest)
    return client


def known(records: Records, client_id: str) -> Client:
    if client := records.find(client_id):
        return client
    description = "This client is not registered here. Clear its saved sign-in, and connect again."
    raise Refusal("invalid_client", description, 401)


def approve(records: Records, client_id: str, now: datetime) -> datetime:
    client = known(records, client_id)
    if sum(each.approved_at is not None for each in records.clients if each is not client) >= MAX_APPROVED:
        description = f"{MAX_APPROVED} clients are approved already. Use `melra clients --revoke` on one."
        raise Refusal("access_denied", description, 403)
    client.approved_at = client.approved_at or now
    return client.approved_at


def revoke(client: Client) -> None:
    """The registration stays, since a client that has saved its id can then ask for consent again."""
    client.approved_at = None
    client.grants = []


def issue(client: Client, family: str, resource: str, now: datetime) -> Tokens:
    """They take the place of the family's earlier tokens."""
    tokens = Tokens(new_secret(), f"{family}.{new_secret()}")
    grant = Grant(
        resource=resource,
        family_hash=hashed(family),
        access_hash=hashed(tokens.access),
        access_expires_at=now + ACCESS_LIFE,
        refresh_hash=hashed(tokens.refresh),
        refresh_expires_at=now + REFRESH_LIFE,
    )
    end_family(client, family)
    client.grants = [*live_grants(client, now), grant][-MAX_GRANTS_PER_CLIENT:]
    return tokens


def rotate(client: Client, refresh_token: str, resource: str, now: datetime) -> Tokens | None:
    family = refresh_token.partition(".")[0]
    for grant in live_grants(client, now):
        if grant.family_hash == hashed(family) and grant.resource == resource:
            if grant.refresh_hash == hashed(refresh_token):
                return issue(client, family, resource, now)
            # A spent token has come back, so two hold it, and there is no telling which is the thief.
            end_family(client, family)
    return None


def end_family(client: Client, family: str) -> None:
    client.grants = [grant for grant in client.grants if grant.family_hash != hashed(family)]


def live_grants(client: Client, now: datetime) -> list[Grant]:
    return [grant for grant in client.grants if now < grant.refresh_expires_at]


def holder(records: Records, access_token: str, resource: str, now: datetime) -> Client | None:
    wanted = (hashed(access_token), resource)
    for client in records.clients:
        for grant in client.grants if client.approved_at else ():
            if (grant.access_hash, grant.resource) == wanted and now < grant.access_expires_at:
                return client
    return None
