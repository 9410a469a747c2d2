"""The policy in force. Its file is looked at before every decision, so an edit counts at once."""

import logging
import os
from contextlib import nullcontext

import trio

from melra.contract.canonical import JsonObject, digest
from melra.contract.errors import MelraError
from melra.effects.handler import Surroundings
from melra.kernel.caller import Caller
from melra.kernel.layout import lay_out
from melra.kernel.settings import UNHINGED_WARNING, Settings
from melra.policy.model import Policy
from melra.receipts.redaction import redact_text
from melra.store.database import StoreUnavailable
from melra.store.store import Records

_log = logging.getLogger(__name__)

_AS_WRITTEN = (
    *("version", "preset", "mode", "unhinged", "mutations", "approvals", "allowedCommands"),
    *("deniedTraits", "circuitBreaker", "allowedDomains", "allowLocalhost", "popups"),
)


class Governance:
    def __init__(self, settings: Settings, surroundings: Surroundings, *, keeps_policy: bool) -> None:
        self._settings = settings
        self._keeps_policy = keeps_policy or settings.mode == "enforced"
        # Why the policy file, as it now is, is not the policy in force.
        self.problem: MelraError | None = None
        self._surroundings = surroundings
        self._turn = trio.Lock()
        self._files = [os.fspath(path) for path in settings.policy_candidates]
        # Not known yet: the files may have changed since the settings were read.
        self._seen: object = None
        self.digest = digest(settings.policy.to_json())

    @property
    def policy(self) -> Policy:
        return self._settings.policy

    @property
    def settings(self) -> Settings:
        return self._settings

    async def refresh(self) -> None:
        """A broken file stops all work where a person is there to see that. A service keeps the old one."""
        if self._signature() == self._seen:
            return
        async with self._turn:
            if (seen := self._signature()) == self._seen:
                return
            try:
                self._refuse_vanished()
                settings = self._settings.reload()
                if settings.policy != self.policy or settings.policy_path != self._settings.policy_path:
                    await self._adopt(settings)
                    fields = {"event": "policy_loaded", "policyDigest": self.digest}
                    _log.info("policy %s is now in force", self.digest[:12], extra={"fields": fields})
                self.problem = None
            except MelraError as error:
                if not self._keeps_policy or isinstance(error, StoreUnavailable):
                    raise
                self.problem = error
                message = "the policy was not reloaded, and the old one stays in force: %s"
                _log.error(
                    message, error, extra={"fields": {"event": "policy_not_reloaded", "code": error.code}}
                )
            self._seen = seen

    def _refuse_vanished(self) -> None:
        """What would take its place hides less, and opens the network."""
        path = self._settings.policy_path
        if self._keeps_policy and path and not os.path.lexists(path):
            raise MelraError(
                "policy_not_found", f"{path} has gone.", "Put it back, or restart to do without it."
            )

    def _signature(self) -> object:
        found: list[object] = []
        for path in self._files:
            try:
                status = os.stat(path)
                found.append((status.st_ino, status.st_size, status.st_ctime_ns))
            except OSError as error:
                found.append(error.errno)
        return found

    async def _adopt(self, settings: Settings) -> None:
        old, new, surroundings = self._settings, settings.policy, self._surroundings
        if _fixed_at_start(settings) != _fixed_at_start(old):
            raise MelraError(
                "policy_needs_restart",
                "The policy now names another workspace, mode or backend than the supervisor started with.",
                "Restart it, or change the policy back.",
            )
        same_layout = (new.sandbox, new.preset) == (old.policy.sandbox, old.policy.preset)
        layout = None if same_layout and settings.policy_path == old.policy_path else lay_out(settings)
        # Under the lock, since the standing sandboxes end, and one of them may be applying a set.
        async with surroundings.landing if layout else nullcontext():
            await surroundings.store.write(lambda records: record_policy(records, settings))
            if layout:
                surroundings.pool.rebuild(layout.backend, layout.site, layout.patterns)
                surroundings.paths, surroundings.toolchains = layout.paths, layout.toolchains
                surroundings.protected = layout.patterns["protected"]
        self._settings, surroundings.policy, self.digest = settings, new, digest(new.to_json())

    def describe(self) -> JsonObject:
        policy = self.policy
        shown = policy.to_json()
        return {name: shown[name] for name in _AS_WRITTEN} | {
            "workspaceRoot": str(self._settings.workspace),
            "defaultPosture": "unhinged" if policy.unhinged else "read-only",
            "sandbox": {"backend": policy.sandbox.backend, "limits": shown["sandbox"]["limits"]},
            "capabilityGrants": len(policy.capabilities),
            "capabilityMode": "granted-only" if policy.capabilities else "ungranted",
            "meteredGrants": sum(grant.is_metered for grant in policy.capabilities),
            "credentials": list(policy.credentials),
            "telemetry": "off",
            **({"unhingedWarning": UNHINGED_WARNING} if policy.unhinged else {}),
            **({"reloadError": self.problem.code} if self.problem else {}),
        }


def _fixed_at_start(settings: Settings) -> object:
    return settings.workspace, settings.mode, settings.policy.sandbox.backend


def record_policy(records: Records, settings: Settings) -> None:
    workspace, policy_digest = str(settings.workspace), digest(settings.policy.to_json())
    last = records.chain.last_policy(workspace)
    if last is None or last.get("policyDigest") != policy_digest:
        loaded = {
            "policyDigest": policy_digest,
            "policyVersion": settings.policy.version,
            "source": redact_text(str(settings.policy_path or "defaults")),
            "unhinged": settings.policy.unhinged,
        }
        records.chain.add("policy", workspace, Caller.local().owner, loaded)
