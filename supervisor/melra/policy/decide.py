"""Decisions: a function from a policy and a proposal to allow, confirm or deny, with the reason."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from melra.contract.effect import Effect
from melra.contract.errors import MelraError
from melra.contract.operations import FileOperation, TerminalOperation
from melra.contract.request import Request
from melra.contract.task import Advice, PolicyDecision
from melra.contract.wire import Risk
from melra.policy import hosts
from melra.policy.commands import PRIVILEGED, SHELLS, program_name
from melra.policy.grants import find_grant, ungranted_check
from melra.policy.model import Grant, Policy
from melra_executors.globs import glob_matches


@dataclass(frozen=True)
class Proposal:
    """A request, with what its handler makes of it."""

    request: Request
    effect: Effect
    # What a grant must cover: for a file, where its names really lead.
    targets: tuple[str, ...]
    # Why it could not work whatever policy says, such as a path outside the workspace.
    obstacle: MelraError | None = None
    # Whether all that it changes in the workspace, scratch folders aside, goes through the journal.
    undoable: bool = False
    # Whether it is a command that only reads, and names a path outside the workspace.
    reads_outside: bool = False
    # What stands in for a person's approval, such as a controller's fence.
    authority: str | None = None
    # Hosts of its footprint that a person has opened already, for a sandbox that is kept.
    admitted: frozenset[str] = frozenset()
    # Whether it may go unasked though it cannot be undone, as input to the caller's own job may.
    needs_no_undo: bool = False
    # The reason on record for a change that goes unasked, where its footprint gives none.
    unasked_reason: str | None = None


@dataclass(frozen=True)
class Verdict:
    decision: PolicyDecision
    advice: Advice | None = None
    grant: Grant | None = None


def decide(
    policy: Policy,
    proposal: Proposal,
    uses: Mapping[str, int],
    now: datetime,
    spent_today: Mapping[str, int] | None = None,
) -> Verdict:
    """The first rule that applies wins. `uses` counts the operations charged to each grant."""
    request, effect = proposal.request, proposal.effect

    def decision(outcome: Literal["allow", "confirm", "deny"], reason: str, risk: Risk) -> PolicyDecision:
        return PolicyDecision(
            outcome=outcome,
            effect=effect.effect,
            risk=risk,
            reason=reason,
            policy_version=policy.version,
            traits=effect.traits,
        )

    def deny(refusal: MelraError, risk: Risk = effect.risk) -> Verdict:
        return Verdict(decision("deny", refusal.code, risk), Advice.of(refusal))

    if refusal := _against_itself(request, effect):
        return deny(refusal)
    if policy.unhinged:
        if proposal.obstacle:
            return deny(proposal.obstacle)
        return Verdict(decision("allow", "unhinged_mode_no_guardrails", effect.risk))

    grant = None
    if policy.capabilities:
        principal = str(request.claimed_identity.principal)
        found = find_grant(
            policy, effect, proposal.targets, principal, uses, now, request.spend, spent_today or {}
        )
        if isinstance(found, MelraError):
            return deny(found, "critical")
        grant = found
        if refusal := ungranted_check(policy, effect, principal, now):
            return deny(refusal, "critical")
    if refusal := _denied_trait(policy, effect):
        return deny(refusal)
    if isinstance(request.operation, TerminalOperation):
        if refusal := _unlisted_command(policy, request.operation):
            return deny(refusal, "critical")
        if refusal := _reserved_variable(policy, request.operation):
            return deny(refusal)
    if refusal := _forbidden_host(policy, _reached(effect, "hosts")):
        return deny(refusal, "high")
    # An obstacle keeps default evidence from being filled in, and is then the better reason.
    if effect.mutates and not request.required_evidence and not proposal.obstacle:
        return deny(_NO_EVIDENCE)
    # An operator who has just forbidden changes does not mean to keep a job running.
    if effect.mutates and policy.mutations == "deny" and effect.capability != "terminal.stop":
        return deny(_MUTATIONS_DISABLED)
    # Under other presets such a write is like a command's: held if Git would run or obey it.
    guards_git = policy.preset == "careful" and isinstance(request.operation, FileOperation)
    if guards_git and (refusal := _git_metadata(effect)):
        return deny(refusal)
    if proposal.obstacle:
        return deny(proposal.obstacle)
    if proposal.authority:
        return Verdict(decision("allow", proposal.authority, effect.risk), grant=grant)
    if (reason := _why_ask(policy, proposal)) is None:
        return Verdict(decision("allow", _why_allow(proposal), effect.risk), grant=grant)
    if policy.approvals == "deny":
        return deny(nobody_to_ask(reason))
    return Verdict(decision("confirm", reason, effect.risk), grant=grant)


def _why_ask(policy: Policy, proposal: Proposal) -> str | None:
    if proposal.effect.footprint.reveal:
        return "hidden_path_revealed"
    effect = proposal.effect
    if (policy.mode, policy.preset) == ("enforced", "careful") and proposal.reads_outside:
        return "read_outside_workspace"
    if effect.mutates and policy.mutations == "confirm":
        return "explicit_approval_required"
    own = [host for host in effect.footprint.hosts or () if host not in proposal.admitted]
    checked = effect.footprint.checks and effect.footprint.checks.hosts
    if hosts.unlisted(policy.allowed_domains, [*own, *(checked or ())]):
        return "host_not_listed"
    # Under `ci` listing a credential is the approval, and under `careful` so it is for a read.
    if (
        _reached(effect, "credentials")
        and policy.preset != "ci"
        and (effect.mutates or policy.preset == "coding")
    ):
        return "credential_used"
    if proposal.undoable or proposal.needs_no_undo or not effect.mutates:
        return None
    return "changes_cannot_be_undone"


def _why_allow(proposal: Proposal) -> str:
    footprint = proposal.effect.footprint
    if not proposal.effect.mutates:
        return "read_only_operation"
    if proposal.unasked_reason:
        return proposal.unasked_reason
    if footprint.hosts:
        return "host_listed"
    if footprint.origins and footprint.ports:
        return "own_job"
    return "private_desktop" if footprint.display else "undoable_change"


def _reached(effect: Effect, what: Literal["hosts", "credentials"]) -> list[str]:
    """By the effect or by its verifiers."""
    return [
        each
        for reach in (effect.footprint, effect.footprint.checks)
        for each in getattr(reach, what, None) or ()
    ]


def nobody_to_ask(reason: str, detail: str = "") -> MelraError:
    return MelraError(
        f"approval_unavailable:{reason}",
        f"This needs a person's approval{detail}, and the policy never asks for one.",
        "Do without it, or have the operator set `approvals` to `ask`.",
    )


_MUTATIONS_DISABLED = MelraError(
    "mutations_disabled", "The policy allows reads only.", "The operator can set `mutations` to `confirm`."
)
_NO_EVIDENCE = MelraError(
    "mutation_requires_evidence", "Nothing would show that it worked.", "Declare `requiredEvidence`."
)


def _against_itself(request: Request, effect: Effect) -> MelraError | None:
    if request.constraints:
        return MelraError(
            "freeform_constraints_not_enforceable",
            "MELRA cannot enforce a constraint written in words.",
            "Leave `constraints` out; use `forbiddenEffects`, `budget` and `requiredEvidence`.",
        )
    # Whoever forbids changes has not meant to allow deletions.
    forbidden = request.forbidden_effects
    if effect.effect in forbidden or (effect.mutates and "mutate" in forbidden):
        return MelraError(
            "effect_forbidden_by_request",
            f"The operation's effect is `{effect.effect}`, which the request itself forbids.",
            "Change the operation or `forbiddenEffects`.",
        )
    return None


def _denied_trait(policy: Policy, effect: Effect) -> MelraError | None:
    for trait in effect.traits:
        if trait in policy.denied_traits:
            return MelraError(
                f"trait_denied:{trait}",
                f"The policy denies operations with the trait `{trait}`.",
                "The operator can take it out of `deniedTraits`.",
            )
    return None


def _forbidden_host(policy: Policy, asked: list[str]) -> MelraError | None:
    if not asked:
        return None
    if policy.preset == "careful" and (unlisted := hosts.unlisted(policy.allowed_domains, asked)):
        return MelraError(
            "destination_domain_not_allowed",
            f"{unlisted[0]} is not in the policy's `allowedDomains`.",
            "The operator can add it there.",
        )
    return hosts.surely_private(asked, policy.allowed_addresses, loopback=policy.allow_localhost)


def _git_metadata(effect: Effect) -> MelraError | None:
    for path in effect.footprint.write:
        if ".git" in path.lower().split("/"):
            return MelraError(
                "path_git_metadata", f"{path!r} is one of Git's own files.", "Change it by running `git`."
            )
    return None


def _unlisted_command(policy: Policy, operation: TerminalOperation) -> MelraError | None:
    command = operation.command
    if command is None:
        return None
    name = program_name(command)
    if policy.preset == "careful" and (name in SHELLS or name in PRIVILEGED):
        return MelraError(
            "command_not_allowlisted",
            f"{name} runs any other command, so under the `careful` preset no allowlist can admit it.",
            "Name the program itself, with its arguments in `args`.",
        )
    if "*" in policy.allowed_commands:
        return None
    if "/" in command:
        listed = command in policy.allowed_commands
    else:
        listed = any("/" not in entry and program_name(entry) == name for entry in policy.allowed_commands)
    if listed:
        return None
    hint = "Put arguments in `args`, not in `command`. " if " " in command.strip() else ""
    return MelraError(
        "command_not_allowlisted",
        f"{command!r} is not in the policy's `allowedCommands`.",
        f"{hint}The operator can add it there; a command with a path needs that exact entry.",
    )


def _reserved_variable(policy: Policy, operation: TerminalOperation) -> MelraError | None:
    for name in operation.env or ():
        if any(glob_matches(pattern.upper(), name.upper()) for pattern in policy.reserved_environment):
            return MelraError(
                f"environment_variable_not_allowed:{name}",
                f"The policy reserves {name}.",
                "Leave it out of `env`, or have the operator change `reservedEnvironment`.",
            )
    return None
