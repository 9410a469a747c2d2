"""The mesh's lanes, for the operator alone. They belong to the home, and not to one workspace."""

from collections.abc import Awaitable, Callable

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.receipts.redaction import redact
from melra.serve.console.viewer import Viewer

# Gives what `melra mesh status` does. The mesh lies above this package, so the command line hands it in.
MeshOverview = Callable[[], Awaitable[JsonObject]]

# Named one by one: a handoff's receipt, for one, is as good as a key.
_OF_CONTROLLER = ("controllerId", "authorityRef", "expired", "renewedAt")
_OF_LANE = (
    *("agentName", "agentKind", "leaseType", "controllerId", "purpose", "enforced", "status"),
    *("waitingFor", "to", "branch", "ownedScopes", "ticketRef", "createdAt"),
)


async def lanes(viewer: Viewer, mesh_overview: MeshOverview) -> JsonObject:
    if not viewer.is_operator:
        raise MelraError(
            "console_not_allowed",
            "Only the operator is shown the mesh.",
            "Open the console with `melra serve --http --open`.",
        )
    found = await mesh_overview()
    shown = {
        "controllers": [{name: each.get(name) for name in _OF_CONTROLLER} for each in found["controllers"]],
        "lanes": [
            {name: each.get(name) for name in _OF_LANE}
            | {"handedAt": each.get("handoff", {}).get("createdAt")}
            for each in found["lanes"]
        ],
    }
    return dict(redact(shown)[0])
