"""Working out what installing or removing would change. Nothing here writes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from melra.clients import files, rules
from melra.clients.entry import entry_settings
from melra.clients.formats.document import BY_HAND, Document
from melra.clients.host import Host
from melra.clients.model import BuiltinTools, Client, Place, Setting
from melra.clients.records import Layout, Record, Records
from melra.clients.steps import Step, WrongShape, apply, take_back
from melra.clients.values import ABSENT, same, value_at
from melra.contract.errors import MelraError


@dataclass(frozen=True)
class Change:
    """To one file. Content of None means that there is no file."""

    record: Record
    removes: bool
    before: bytes | None
    after: bytes | None
    old_data: dict[str, Any]
    new_data: dict[str, Any]

    @property
    def path(self) -> Path:
        return self.record.path

    @property
    def is_needed(self) -> bool:
        return self.before != self.after


@dataclass(frozen=True)
class Plan:
    client: Client
    config_path: Path | None
    # Setup's own settings for that file, with nothing of the user's.
    config: dict[str, Any]
    changes: tuple[Change, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Planner:
    host: Host
    home: Path
    program: Path

    def install(self, client: Client, *, disable_builtin_tools: bool) -> Plan:
        builtin = client.builtin_tools if disable_builtin_tools else None
        beside_entry = builtin.settings if builtin and builtin.place is None else ()
        config, _ = apply({}, [*self._entry(client, {}), *beside_entry], (), client.shape.keys)
        notes = []
        if disable_builtin_tools and builtin is None:
            notes.append(f"MELRA knows no setting that turns off the built-in tools of {client.title}.")
        if not client.starts_in_project:
            notes.append(f"{client.title} works in the folder that its entry names as MELRA_WORKSPACE.")
        if client.place is None:
            return Plan(client, None, config, (), tuple(notes))
        changes = [self._installed(client, client.place, builtin if beside_entry else None)]
        notes += _variable_notes(client, changes[0], config)
        if builtin and builtin.place:
            changes.append(self._installed(client, builtin.place, builtin))
        return Plan(client, changes[0].path, config, tuple(changes), tuple(notes))

    def remove(self, client: Client, *, in_every_project: bool) -> Plan:
        if client.place is None:
            return Plan(client, None, {}, ())
        records = [
            record
            for record in Records(self.home).all()
            if record.client == client.name
            and (in_every_project or record.workspace in (None, self.host.workspace))
        ]
        blank, notes = self._blank(client, client.place), []
        if not records:
            data = _opened(blank)[1].data
            has_entry = value_at(data, client.shape.keys) is not ABSENT
            if has_entry and self._is_as_setup_writes_it(client, data):
                records.append(replace(blank, steps=(Step("entry", client.shape.keys, {}),)))
            elif has_entry:
                notes.append(f"Setup did not write the melra entry in {blank.path}, so it stays.")
        return Plan(client, blank.path, {}, tuple(map(_removed, records)), tuple(notes))

    def _is_as_setup_writes_it(self, client: Client, data: dict[str, Any]) -> bool:
        """The record goes with the home, which may be deleted first."""
        try:
            return same(apply(data, self._entry(client, data), (), client.shape.keys)[0], data)
        except WrongShape:
            return False

    def _entry(self, client: Client, data: dict[str, Any]) -> list[Setting]:
        return entry_settings(client, self.host, self.home, self.program, value_at(data, client.shape.keys))

    def _blank(self, client: Client, place: Place) -> Record:
        workspace = self.host.workspace if place.in_project else None
        return Record(client.name, self.host.file(place), place.syntax, workspace)

    def _installed(self, client: Client, place: Place, builtin: BuiltinTools | None) -> Change:
        blank = self._blank(client, place)
        before, document = _opened(blank)
        record = (Records(self.home).of(blank.path) if before is not None else None) or blank
        more = (*rules.spelt_out(builtin, document.data), *builtin.settings) if builtin else ()
        try:
            settings = [*(self._entry(client, document.data) if place is client.place else ()), *more]
            data, steps = apply(document.data, settings, record.steps, client.shape.keys)
        except WrongShape as error:
            raise MelraError(
                "client_config_unexpected", f"In {blank.path}, {error}, so it was left alone.", BY_HAND
            ) from None
        edited = document.holding(data)
        if builtin:
            rules.require_last_word(builtin, edited)
        if edited.content != before:
            files.check_writable(blank.path)
            # Removal is rehearsed now, so nothing is written that could not be taken out again.
            layout = _layout(_undone(edited, steps), _original(document, record))
            record = replace(record, steps=tuple(steps), layout=layout)
        return Change(record, False, before, edited.content, document.data, data)


def _variable_notes(client: Client, change: Change, config: dict[str, Any]) -> list[str]:
    """Where an agent works, and under which policy, neither changes nor differs from this shell unsaid."""
    notes = []
    for name in ("MELRA_WORKSPACE", "MELRA_POLICY", "MELRA_HOME"):
        keys = (*client.shape.keys, client.shape.env, name)
        old, new, here = (value_at(data, keys) for data in (change.old_data, change.new_data, config))
        if old is not ABSENT and old != new:
            notes.append(f"{client.title}: this moves its {name} from {old} to {new}.")
        elif new != here:
            notes.append(f"{client.title} keeps its own {name}, {new}.")
    return notes


def _opened(record: Record) -> tuple[bytes | None, Document]:
    content = files.read(record.path)
    return content, Document.parse(record.path, record.syntax, content or b"")


def _original(document: Document, record: Record) -> Document:
    undone = _undone(document, record.steps)
    return replace(undone, text=record.layout.restore(undone.text))


def _undone(document: Document, steps: Sequence[Step]) -> Document:
    parents = [step for step in steps if step.kind == "set" and step.value in ({}, [])]
    document = document.holding(take_back(document.data, [step for step in steps if step not in parents]))
    for step in reversed(parents):
        without = document.holding(take_back(document.data, [step]))
        # A parent that setup made is not empty if the user has put a comment in it.
        if all(without.text.count(mark) == document.text.count(mark) for mark in ("#", "//", "/*")):
            document = without
    return document


def _layout(undone: Document, original: Document) -> Layout:
    # Where the user has since overruled a step, the two differ in more than layout.
    return Layout.between(undone.text, original.text) if same(undone.data, original.data) else Layout()


def _removed(record: Record) -> Change:
    before, document = _opened(record)
    original = _original(document, record)
    is_gone = before is None or (record.made_file and original.text.strip() in ("", "{}"))
    after = None if is_gone else original.content
    if after != before:
        files.check_writable(record.path)
    return Change(record, True, before, after, document.data, original.data)
