"""The mesh's tools: the 44 of herdr-mesh-safe, and `herdr_lane_start` and `herdr_lane_inspect`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from melra.contract.canonical import JsonObject
from melra.contract.schema import flat_schema
from melra.contract.stringified import decode_stringified
from melra.contract.validation import validate
from melra.mesh import arguments as takes
from melra.mesh import (
    closing,
    controllers,
    handoffs,
    inventory,
    observing,
    reconciling,
    starting,
    verifying,
    writers,
)
from melra.mesh.mesh import Mesh
from melra.mesh.observing import query


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[takes.Arguments]
    work: Callable[[Mesh, Any], Awaitable[JsonObject | str]]
    effect: Literal["reads", "adds", "destroys"] = "reads"

    @cached_property
    def schema(self) -> JsonObject:
        return flat_schema(self.arguments)

    async def call(self, mesh: Mesh, given: JsonObject) -> JsonObject | str:
        # Clients pass their credentials to tools that need none. Any other stray key may be a misspelling.
        unneeded = takes.Credentials.model_fields.keys() - self.arguments.model_fields.keys()
        decoded = decode_stringified(self.schema, {key: given[key] for key in given if key not in unneeded})
        return await self.work(mesh, validate(self.arguments, decoded, code="request_invalid"))


_ANSWERS = (
    " Only `completed` is done. `blocked` is waiting on a dialog that a person must answer. Collect"
    " `pendingReceipts` later. Never send a message again because it is in `failed`: follow its `fix`."
)
_LOOKING = (
    Tool("agent_list", "List the agents in all panes.", takes.Arguments, query("agent.list")),
    Tool("agent_get", "Get an agent, by name or pane.", takes.OfTarget, query("agent.get", target="target")),
    Tool("agent_read", "Read an agent's screen.", takes.ReadAgent, observing.read_agent),
    Tool(
        "agent_wait",
        "Wait, up to 120 s, for an agent to have a status.",
        takes.AwaitStatus,
        observing.await_status,
    ),
    Tool(
        "agent_wait_settled",
        "Wait until an agent is idle, done or blocked, with a stateChangeSeq above `after_seq`.",
        takes.AwaitSettled,
        observing.await_settled,
    ),
    Tool(
        "agent_wait_any", "Wait for the first of some agents to settle.", takes.AwaitAny, observing.await_any
    ),
    Tool(
        "wait_output", "Wait, up to 120 s, for a line in a pane.", takes.AwaitOutput, observing.await_output
    ),
    Tool("pane_list", "List panes.", takes.InWorkspace, query("pane.list", workspace_id="workspace")),
    Tool("pane_get", "Get a pane.", takes.OfPane, query("pane.get", pane_id="pane_id")),
    Tool("pane_read", "Read a pane.", takes.ReadPane, observing.read_pane),
    Tool(
        "tab_list",
        "List tabs, or tmux's windows.",
        takes.InWorkspace,
        query("tab.list", workspace_id="workspace"),
    ),
    Tool("tab_get", "Get a tab.", takes.OfTab, query("tab.get", tab_id="tab_id")),
    Tool("workspace_list", "List workspaces, or tmux's sessions.", takes.Arguments, query("workspace.list")),
    Tool(
        "workspace_get",
        "Get a workspace.",
        takes.OfWorkspace,
        query("workspace.get", workspace_id="workspace_id"),
    ),
    Tool(
        "session_list", "List Herdr's sessions, or the tmux server.", takes.Arguments, query("session.list")
    ),
    Tool(
        "integration_status",
        "Say which agents have hooks.",
        takes.Integrations,
        query("integration.status", outdated_only="outdated_only"),
    ),
)
_LISTING = (
    Tool(
        "bridge_status",
        "Get the bridge's version, backend and locks.",
        takes.Arguments,
        inventory.bridge_status,
    ),
    Tool("controller_list", "List controllers, without their tokens.", takes.Arguments, controllers.listed),
    Tool(
        "owned_reviewer_list", "List reviewers' leases.", takes.OfAnyController, inventory.leases("reviewer")
    ),
    Tool("owned_worker_list", "List writers' leases.", takes.OfAnyController, inventory.leases("writer")),
    Tool(
        "owned_pane_list",
        "List adopted panes' leases.",
        takes.OfAnyController,
        inventory.leases("adopted-pane"),
    ),
    Tool(
        "handoff_receipt_list",
        "List handoffs. After a lost call, look here before you send anything again.",
        takes.OfAnyController,
        handoffs.listed,
    ),
    Tool("lease_inventory", "Match live agents with leases.", takes.OfAnyController, inventory.inventory),
    Tool(
        "lane_inspect",
        "Get what a writer has changed, and the evidence that verifying and releasing it take.",
        takes.OfWriter,
        writers.inspect_lane,
    ),
    Tool(
        "owned_worker_verification_snapshot",
        "Get the digest of a quiet writer's worktree, given its head and status.",
        takes.Snapshot,
        verifying.snapshot,
    ),
    Tool("owned_worker_verification_list", "List verifications.", takes.OfVerifications, verifying.listed),
)
_CONTROLLING = (
    Tool(
        "controller_acquire",
        "Take a controller's lease. Its leaseId and fenceToken authorise every other change. The authority "
        "is your own reference to what you act on, such as a ticket, and its SHA-256.",
        takes.Claim,
        controllers.acquire,
        "adds",
    ),
    Tool(
        "controller_resume",
        "Get new credentials for a lease that was yours.",
        takes.Claim,
        controllers.resume,
        "adds",
    ),
    Tool(
        "controller_takeover",
        "Take an expired lease whose holder has gone, with its agents.",
        takes.Takeover,
        controllers.take_over,
        "adds",
    ),
    Tool("controller_renew", "Extend your lease before it expires.", takes.Renew, controllers.renew, "adds"),
    Tool(
        "controller_release",
        "Give up your lease. Its agents stay.",
        takes.Checkpoint,
        controllers.release,
        "adds",
    ),
)
_HANDING = (
    Tool(
        "relay",
        "Give a leased agent a message, and collect its receipt later.",
        takes.Relay,
        handoffs.relay,
        "adds",
    ),
    Tool(
        "handoff",
        f"Give a leased agent a message, and wait.{_ANSWERS}",
        takes.Hand,
        handoffs.hand_one,
        "adds",
    ),
    Tool(
        "batch_handoff",
        f"Give up to 8 agents a message each, and wait for all or the first.{_ANSWERS}",
        takes.HandMany,
        handoffs.hand_many,
        "adds",
    ),
    Tool(
        "collect_handoffs",
        f"Wait for the answers to earlier handoffs, or get them again. It types nothing.{_ANSWERS}",
        takes.Collect,
        handoffs.collect,
        "adds",
    ),
    Tool(
        "handoff_receipt_abandon",
        "Give up on a handoff whose agent has settled or gone. It stops nothing. If it was not seen to be "
        "taken, and you have read that the agent's input box is empty, say so.",
        takes.Abandon,
        handoffs.abandon,
        "destroys",
    ),
)
_LEASING = (
    Tool(
        "lane_start",
        "Make a branch from `base`, a worktree and its dependencies, and start a writer there. It can "
        "change only its owned and shared scopes, which are paths of files or folders.",
        takes.StartLane,
        starting.start_lane,
        "adds",
    ),
    Tool(
        "owned_worker_start",
        "Start a writer in a linked worktree that exists. herdr_lane_start makes one for you.",
        takes.StartWriter,
        starting.start_writer,
        "adds",
    ),
    Tool(
        "owned_worker_verify",
        "Run the base commit's checks on a quiet writer's work. Only `passed` means that they passed.",
        takes.Verify,
        verifying.verify,
        "adds",
    ),
    Tool(
        "owned_worker_release",
        "Close a quiet writer that has kept to its scopes. Its branch and worktree stay.",
        takes.Release,
        closing.release_writer,
        "destroys",
    ),
    Tool(
        "owned_reviewer_start",
        "Start a reviewer in a folder. If its lease says `enforced`, it can change nothing.",
        takes.StartReviewer,
        starting.start_reviewer,
        "adds",
    ),
    Tool("owned_reviewer_close", "Close a quiet reviewer.", takes.Close, closing.close_reviewer, "destroys"),
    Tool(
        "owned_reviewer_cleanup",
        "Close all your quiet reviewers.",
        takes.CleanUp,
        closing.clean_up,
        "destroys",
    ),
    Tool(
        "owned_pane_adopt",
        "Lease an agent that someone else started, to prompt or close it. It is not confined.",
        takes.Adopt,
        starting.adopt,
        "adds",
    ),
    Tool(
        "owned_pane_close", "Close a quiet adopted pane.", takes.ClosePane, closing.close_adopted, "destroys"
    ),
    Tool(
        "lease_reconcile",
        "End a lease whose agent has gone, or whose start was interrupted. Work is kept.",
        takes.Reconcile,
        reconciling.reconcile,
        "destroys",
    ),
)
TOOLS = {f"herdr_{tool.name}": tool for tool in (*_LOOKING, *_LISTING, *_CONTROLLING, *_HANDING, *_LEASING)}
