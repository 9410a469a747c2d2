"""Capability grants. A policy that lists any denies whatever they do not cover."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from melra.contract.effect import Effect
from melra.contract.errors import MelraError
from melra.contract.operations import Spend
from melra.policy.model import Grant, Policy
from melra_executors.globs import glob_matches


def find_grant(
    policy: Policy,
    effect: Effect,
    targets: Sequence[str],
    principal: str,
    uses: Mapping[str, int],
    now: datetime,
    spend: Spend | None,
    spent_today: Mapping[str, int],
) -> Grant | MelraError:
    """The first grant that covers every target and is still good, or else why there is none."""
    refusals = []
    for grant in policy.capabilities:
        if (
            glob_matches(grant.capability, effect.capability)
            and effect.effect in grant.effects
            and glob_matches(grant.principal, principal)
            and all(glob_matches(grant.target, target) for target in targets)
        ):
            refusal = _lapse(grant, policy, uses, now) or _overspend(grant, effect, spend, spent_today)
            if refusal is None:
                return grant
            refusals.append(refusal)
    if refusals:
        return refusals[0]
    return MelraError(
        f"capability_not_granted:{effect.capability}",
        f"No grant lets {principal} use {effect.capability} ({effect.effect}) on {' and '.join(targets)}.",
        "The operator can add one to `capabilities` in the policy.",
    )


def ungranted_check(policy: Policy, effect: Effect, principal: str, now: datetime) -> MelraError | None:
    """A verifier's request is a read, and is not counted, so it needs a grant with no meter."""
    unmetered = policy.model_copy(
        update={"capabilities": [g for g in policy.capabilities if not g.is_metered]}
    )
    for request in effect.footprint.checks.requests if effect.footprint.checks else ():
        capability, _, target = request.partition(":")
        # The grant for an HTTP mutation covers asking the same server whether it worked.
        same_server = (
            effect.capability.startswith("http.") and target.split("/")[:3] == effect.target.split("/")[:3]
        )
        if not (effect.mutates and same_server):
            read = effect.model_copy(update={"capability": capability, "effect": "read", "target": target})
            found = find_grant(unmetered, read, [target], principal, {}, now, None, {})
            if isinstance(found, MelraError):
                return found
    return None


def _lapsed(grant: Grant, code: str, what: str) -> MelraError:
    return MelraError(f"capability_{code}", f"The grant {grant.id!r} {what}.", "The operator can change it.")


def _lapse(grant: Grant, policy: Policy, uses: Mapping[str, int], now: datetime) -> MelraError | None:
    if grant.valid_until and now >= datetime.fromisoformat(grant.valid_until):
        return _lapsed(grant, f"expired:{grant.id}", f"ended at {grant.valid_until}")
    if grant.policy_version not in (None, policy.version):
        return _lapsed(grant, f"policy_version_mismatch:{grant.id}", "is for another version of the policy")
    if grant.max_operations is not None and uses.get(grant.id, 0) >= grant.max_operations:
        return _lapsed(grant, f"usage_exhausted:{grant.id}", f"has had its {grant.max_operations} uses")
    return None


def _overspend(
    grant: Grant, effect: Effect, spend: Spend | None, spent_today: Mapping[str, int]
) -> MelraError | None:
    if (provider := grant.provider) is None:
        return None
    if spend is None:
        return _lapsed(grant, f"spend_not_declared:{effect.capability}", "covers only a declared spend")
    if (spend.provider, spend.account) != (provider.name, provider.account):
        return _lapsed(grant, f"provider_mismatch:{spend.provider}", "is for another provider or account")
    if provider.amount_max is not None and spend.amount > provider.amount_max:
        return _lapsed(grant, f"amount_exceeded:{grant.id}", f"allows {provider.amount_max} at a time")
    if provider.daily_max is not None and spent_today.get(grant.id, 0) + spend.amount > provider.daily_max:
        return _lapsed(grant, f"daily_limit_exceeded:{grant.id}", f"allows {provider.daily_max} in 24 hours")
    return None
