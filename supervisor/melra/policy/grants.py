"""Capability grants. A policy that lists any denies whatever they do not cover."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from melra.contract.effect import Effect
from melra.contract.errors import MelraError
from melra.contract.globs import glob_matches
from melra.policy.model import Grant, Policy


def find_grant(
    policy: Policy,
    effect: Effect,
    targets: Sequence[str],
    principal: str,
    uses: Mapping[str, int],
    now: datetime,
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
            if (refusal := _lapse(grant, policy, effect, uses, now)) is None:
                return grant
            refusals.append(refusal)
    if refusals:
        return refusals[0]
    return MelraError(
        f"capability_not_granted:{effect.capability}",
        f"No grant lets {principal} use {effect.capability} ({effect.effect}) on {' and '.join(targets)}.",
        "The operator can add one to `capabilities` in the policy.",
    )


def _lapse(
    grant: Grant, policy: Policy, effect: Effect, uses: Mapping[str, int], now: datetime
) -> MelraError | None:
    def lapsed(code: str, what: str) -> MelraError:
        return MelraError(
            f"capability_{code}", f"The grant {grant.id!r} {what}.", "The operator can renew it."
        )

    if grant.valid_until and now >= datetime.fromisoformat(grant.valid_until):
        return lapsed(f"expired:{grant.id}", f"ended at {grant.valid_until}")
    if grant.policy_version not in (None, policy.version):
        return lapsed(f"policy_version_mismatch:{grant.id}", "is for another version of the policy")
    if grant.provider:
        return lapsed(f"spend_not_declared:{effect.capability}", "covers only a declared spend")
    if grant.max_operations is not None and uses.get(grant.id, 0) >= grant.max_operations:
        return lapsed(f"usage_exhausted:{grant.id}", f"has had its {grant.max_operations} uses")
    return None
