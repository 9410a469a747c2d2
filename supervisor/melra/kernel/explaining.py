"""Say which rule gave a decision, and where that rule comes from."""

from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.contract.documents import read_document
from melra.contract.operations import Operation
from melra.kernel.layout import lay_out
from melra.kernel.settings import HOSTS_FILE, Settings, load_allowed_hosts
from melra.policy.commands import PRIVILEGED, SHELLS, program_name
from melra_executors.changes import ancestors, child
from melra_executors.globs import glob_matches
from melra_executors.hiding import IGNORE_FILE, hiding_patterns
from melra_executors.ignoring import lines_of
from melra_executors.protection import Protection, compiled
from melra_executors.tree import Tree

# The policy key behind each reason. Any other reason is MELRA's own rule.
_KEYS = {
    "unhinged_mode_no_guardrails": "unhinged",
    "capability_": "capabilities",
    "trait_denied": "deniedTraits",
    "command_not_allowlisted": "allowedCommands",
    "environment_variable_not_allowed": "reservedEnvironment",
    "file_size_limit_exceeded": "maxFileBytes",
    "host_listed": "allowedDomains",
    "host_not_listed": "allowedDomains",
    "destination_domain_not_allowed": "allowedDomains",
    "destination_private_blocked": "allowedAddresses",
    "loopback_blocked": "allowLocalhost",
    "path_git_metadata": "preset",
    "approval_unavailable": "approvals",
    "memory_change": "mutations",
    "own_job": "mutations",
    "private_desktop": "mutations",
    "read_outside_workspace": "preset",
    **dict.fromkeys(
        ("mutations_disabled", "explicit_approval_required", "undoable_change", "changes_cannot_be_undone"),
        "mutations",
    ),
}
_MEANINGS = {
    "read_only_operation": "It can change nothing, so nobody is asked.",
    "undoable_change": "What it changes can be undone, so nobody is asked.",
    "memory_change": "It changes only the caller's own memory, so nobody is asked.",
    "own_job": "It acts on a page of the caller's own job, so nobody is asked. That cannot be undone.",
    "private_desktop": "It acts on the caller's private desktop, so nobody is asked. That cannot be undone.",
    "read_outside_workspace": "It names a path outside the workspace, which in enforced mode needs approval.",
    "host_listed": "The policy lists its hosts, so nobody is asked. What it does there cannot be undone.",
    "explicit_approval_required": "Every change needs approval.",
    "changes_cannot_be_undone": "It writes directly or to a server, with no undo, so it needs approval.",
    "host_not_listed": "It names a host that the policy does not list, so it needs approval.",
    "credential_used": "It uses a credential, so it needs approval.",
    "hidden_path_revealed": "Showing a hidden path always needs approval.",
    "unhinged_mode_no_guardrails": "Policy is turned off.",
}


@dataclass(frozen=True)
class Explainer:
    settings: Settings

    def explain(self, rehearsed: JsonObject, asked: Operation) -> JsonObject:
        """`rehearsed` is what `Kernel.rehearse` said of the operation."""
        decision, effect, operation = rehearsed["decision"], rehearsed["classified"], asked.to_json()
        because = " ".join(rehearsed.get("advice", {}).values()) or _MEANINGS.get(decision["reason"], "")
        found = {"decision": decision, "because": because, "rule": self._rule(decision["reason"], operation)}
        if decision["reason"] == "destination_private_blocked" and "`allowLocalhost`" in because:
            found["rule"] = self._rule("loopback_blocked", operation)
        found |= {"grant": rehearsed["grant"]} if "grant" in rehearsed else {}
        if decision["reason"] == "undoable_change" and asked.acts_on_named_files:
            found |= self._protection(effect["footprint"]["write"])
        return found | {"classified": effect}

    def _rule(self, reason: str, operation: JsonObject) -> JsonObject:
        policy = self.settings.policy
        if reason == "path_hidden" and (rule := self._hiding(operation)):
            return rule
        key = next((key for start, key in _KEYS.items() if reason.startswith(start)), None)
        # No entry of the list could have admitted a shell, and a name that is no variable's is never one.
        if key == "allowedCommands" and policy.preset == "careful":
            program = program_name(operation["command"])
            key = "preset" if program in SHELLS or program in PRIVILEGED else key
        name = reason.partition(":")[2].upper()
        if key == "reservedEnvironment" and not any(
            glob_matches(p.upper(), name) for p in policy.reserved_environment
        ):
            key = None
        if key is None:
            return {"source": "built in"}
        sources = [self._source(key), *(self._files_of_added_hosts() if key == "allowedDomains" else ())]
        return {"key": key, "value": policy.to_json()[key], "source": " and ".join(sources)}

    def _files_of_added_hosts(self) -> list[str]:
        paths = (path for path in self.settings.policy_candidates if path != self.settings.policy_path)
        return [str(path) for path in paths if path.name == HOSTS_FILE and load_allowed_hosts(path)]

    def _source(self, key: str) -> str:
        path = self.settings.policy_path
        written = read_document(path, what="policy") if path else {}
        if key in written:
            return str(path)
        return "--unsafe-local" if key == "unhinged" else f"preset {self.settings.policy.preset}"

    def _hiding(self, operation: JsonObject) -> JsonObject | None:
        policy, paths = self.settings.policy, lay_out(self.settings).paths
        named = [operation.get(name) for name in ("path", "destination", "cwd")] + operation.get("writes", [])
        places = (
            paths.locate(name, follow_last=follow) for name in filter(None, named) for follow in (True, False)
        )
        if (path := next(filter(None, map(paths.hidden_part, places)), None)) is None:
            return None
        is_folder = Path(paths.root, path).is_dir()

        def last_match(lines: list[str], folder: str) -> str | None:
            def hides(*chosen: str) -> bool:
                patterns = hiding_patterns(chosen, str(Path(paths.root, folder)))
                return bool(patterns.verdict(path.removeprefix(f"{folder}/"), folder=is_folder))

            return next(filter(hides, reversed(lines)), None) if hides(*lines) else None

        if line := last_match(policy.hidden_patterns, "."):
            source = (
                str(self.settings.policy_path) if line in policy.sandbox.hidden else f"preset {policy.preset}"
            )
            return {"key": "sandbox.hidden", "value": line, "source": source}
        for folder in ancestors(path):
            file = Path(paths.root, child(folder, IGNORE_FILE))
            with suppress(OSError):
                lines = lines_of(file.read_bytes())
                if line := last_match(lines, folder):
                    return {"value": line, "source": f"{file}, line {lines.index(line) + 1}"}
        return None

    def _protection(self, written: list[str]) -> JsonObject:
        """What the names alone say. What Git's configuration points to is found only when the effect runs."""
        patterns = lay_out(self.settings).patterns["protected"]
        with closing(Tree(str(self.settings.workspace))) as tree:
            protection = Protection(tree, patterns)
            path = next(
                (path for path in written if protection.covers(path, folder=tree.is_folder(path))), None
            )
        if path is None:
            return {}
        line = next(
            (each for each in reversed(patterns) if compiled((each,)).covers(path, folder=True)), None
        )
        listed = line in self.settings.policy.sandbox.protected
        rule = {"key": "sandbox.protected", "value": line} if line else {}
        rule |= {"source": str(self.settings.policy_path) if listed else "built in"}
        # The plan is allowed, and its change set is then decided on by itself.
        if self.settings.policy.approvals == "deny":
            because = "The path is protected and the policy never asks, so the change would be denied."
            denial = {"because": because, "rule": self._rule("approval_unavailable", {})}
            return denial | {"protectedBy": rule | {"outcome": "deny"}}
        because = "The path is protected, so the change would be held for a person."
        return {"because": because, "protectedBy": rule | {"outcome": "confirm"}}
