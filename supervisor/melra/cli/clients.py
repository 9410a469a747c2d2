"""`melra clients`"""

import os
from typing import TYPE_CHECKING

from melra.cli import shell, tables
from melra.contract import times
from melra.contract.errors import MelraError
from melra.store.home import find_home

if TYPE_CHECKING:
    from melra.serve.oauth.records import Client


def clients(*, revoke: str | None = None) -> None:
    """List the OAuth clients of `serve --http`, or take their access away.

    Parameters
    ----------
    revoke
        A client's id, the start of it, or `all`. Its tokens stop working at once.
    """
    from melra.serve.oauth import grants
    from melra.serve.oauth.records import RecordFile

    file = RecordFile(find_home(os.environ))
    if revoke is None:
        _print_clients(file.read().clients)
        return
    revoked = []
    # Looking first spares a home that has no clients from being made.
    if _chosen(file.read().clients, revoke):
        with file.changing() as records:
            revoked = _chosen(records.clients, revoke)
            for client in revoked:
                grants.revoke(client)
    if shell.for_a_person():
        lines = [shell.visible(f"Revoked {client.id[:8]}, {client.name}.", keep="") for client in revoked]
        print("\n".join(lines) or "There was nothing to revoke.")
    else:
        shell.print_json({"revoked": [client.id for client in revoked]})


def _chosen(known: list["Client"], name: str) -> list["Client"]:
    if name != "all":
        known = [client for client in known if client.id.startswith(name.lower())]
        if not known:
            cause = f"No client's id starts with {name[:64]!r}."
            raise MelraError("oauth_client_not_found", cause, "See `melra clients`.")
        if len(known) > 1:
            cause = f"The ids of {len(known)} clients start with {name!r}."
            raise MelraError("oauth_client_id_ambiguous", cause, "Give more of the id.")
    return [client for client in known if client.approved_at]


def _print_clients(known: list["Client"]) -> None:
    if not shell.for_a_person():
        shell.print_json({"clients": [_described(client) for client in known]})
    elif not known:
        print("No OAuth clients.")
    else:
        tables.print_table(
            ["CLIENT", "APPROVED", "REGISTERED", "NAME"],
            (
                [
                    client.id[:8],
                    "yes" if client.approved_at else "no",
                    tables.age(times.stamp(client.registered_at)),
                    client.name,
                ]
                for client in known
            ),
            status=1,
        )


def _described(client: "Client") -> dict[str, object]:
    return {
        "id": client.id,
        "name": client.name,
        "redirectUris": client.redirect_uris,
        "registeredAt": times.stamp(client.registered_at),
        **({"approvedAt": times.stamp(client.approved_at)} if client.approved_at else {}),
    }
