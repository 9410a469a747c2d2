"""What `melra setup` or `melra init` did or would do, for a person and for a program."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from melra.cli import shell
from melra.clients.planning import Plan
from melra.clients.preview import preview
from melra.contract.canonical import JsonObject


@dataclass
class Outcome:
    plans: Sequence[Plan]
    removes: bool
    # Whether the plans were carried out.
    wrote: bool
    # The files that were changed, each with its backup.
    changed: dict[Path, Path | None] = field(default_factory=dict)
    policy_path: Path | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def initialized(self) -> bool:
        return self.policy_path is not None

    def report(self) -> JsonObject:
        """The first client is at the top too, where a script that names just one looks."""
        clients = [self._client_report(plan) for plan in self.plans]
        return {
            "initialized": self.initialized,
            "policyPath": self.policy_path and str(self.policy_path),
            **(clients[0] if clients else {"client": None, "config": {}}),
            "note": " ".join(
                [*(note for plan in self.plans for note in self._notes(plan)), *self._last_notes()]
            ),
            "clients": clients,
        }

    def show(self) -> None:
        """For a person."""
        lines = [f"Policy: {self.policy_path}"] if self.policy_path else []
        for plan in self.plans:
            lines += [] if self.wrote and plan.config_path else preview(plan)
            for change in plan.changes:
                if change.path in self.changed:
                    backup = self.changed[change.path]
                    verb = "deleted" if change.after is None else "wrote"
                    saved = f" (backup: {backup})" if backup else ""
                    lines.append(f"{plan.client.title}: {verb} {change.path}{saved}")
            lines += self._notes(plan)
        for line in [*lines, *self._last_notes()]:
            print(shell.visible(line, keep=""))

    def _client_report(self, plan: Plan) -> JsonObject:
        report: JsonObject = {"client": plan.client.name, "config": plan.config}
        if plan.config_path is None:
            return report
        files = [
            {"path": str(change.path), "written": change.path in self.changed} | self._backup(change.path)
            for change in plan.changes
        ]
        written = any(change.path in self.changed for change in plan.changes)
        at_top = {"configPath": str(plan.config_path), "written": written, **self._backup(plan.config_path)}
        return {**report, **at_top, "files": files}

    def _backup(self, path: Path) -> JsonObject:
        return {"backup": str(backup)} if (backup := self.changed.get(path)) else {}

    def _notes(self, plan: Plan) -> list[str]:
        title, is_needed = plan.client.title, any(change.is_needed for change in plan.changes)
        if self.removes:
            return [*plan.notes] if is_needed or plan.notes else [f"{title}: there is nothing to remove."]
        if plan.config_path and not is_needed:
            return [f"{title} is already set up.", *plan.notes]
        is_next = self.wrote or plan.config_path is None
        return [*plan.notes, *([f"{title}: {plan.client.next_step}"] if is_next else [])]

    def _last_notes(self) -> list[str]:
        if not self.wrote and any(change.is_needed for plan in self.plans for change in plan.changes):
            return [*self.notes, "No client's file was changed. Add --write to make these changes."]
        return self.notes
