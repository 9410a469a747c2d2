"""The fence: whether a call comes from the controller that holds the lease now."""

import hmac

from melra.contract.errors import MelraError
from melra.mesh.arguments import Credentials
from melra.mesh.book import Page
from melra.mesh.peers import Peer
from melra.mesh.records import Controller
from melra.store.leases import Lease

# The `agentKind` of a controller that is known by its process, and not by its pane.
BY_PROCESS = "process"
_RESUME = "Call herdr_controller_resume, and use the credentials that it gives."


def resource_of(controller_id: str) -> str:
    return f"mesh-controller:{controller_id}"


def has_expired(page: Page, controller: Controller) -> bool:
    return not page.records.leases.is_held(resource_of(controller.controller_id))


def require_controller(page: Page, controller_id: str) -> Controller:
    if (controller := page.find(Controller, controller_id)) is None:
        raise MelraError(
            "controller_not_found",
            f"There is no controller {controller_id}.",
            "Call herdr_controller_acquire.",
        )
    return controller


def require_fence(page: Page, shown: Credentials, peer: Peer, server: str) -> Controller:
    """Called in the transaction that acts on it, so that no takeover can come between."""
    controller = require_controller(page, shown.controller_id)
    if controller.state != "active":
        raise MelraError("controller_released", "The controller's lease was released.", "Acquire it again.")
    offered = f"{shown.controller_lease_id} {shown.controller_fence_token}".lower()
    if not hmac.compare_digest(offered, f"{controller.lease_id} {controller.fence_token}"):
        cause = f"These are not the credentials of the lease's generation {controller.generation}."
        raise MelraError("controller_fence_stale", cause, f"Stop, if another has taken over. Else: {_RESUME}")
    if has_expired(page, controller):
        raise MelraError("controller_expired", f"The lease expired at {controller.expires_at}.", _RESUME)
    page.records.leases.require(Lease(resource_of(controller.controller_id), controller.fence))
    if controller.agent_kind == BY_PROCESS:
        is_holder = controller.controller_process in peer.processes
    else:
        is_holder = (controller.server, controller.pane_id) == (server, peer.pane_id)
    if not is_holder:
        raise MelraError("controller_other_caller", "The lease is another pane's or process's.", _RESUME)
    return controller
