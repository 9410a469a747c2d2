"""Carrying out a plan: for each file the backup, then the record, then the file."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from melra.clients import files
from melra.clients.planning import Change, Plan
from melra.clients.records import Records, digest
from melra.contract.errors import MelraError


def carry_out(plan: Plan, home: Path) -> dict[Path, Path | None]:
    """The files that were changed, each with its backup."""
    records, changed = Records(home), {}
    if not plan.changes:
        return {}
    # Taking MELRA out is no reason to make a home for it.
    needs_home = home.exists() or not all(change.removes for change in plan.changes)
    with records.locked() if needs_home else nullcontext():
        for change in plan.changes:
            if change.is_needed:
                try:
                    changed[change.path] = _write(change, records)
                except OSError as error:
                    raise files.unwritable(change.path, error.strerror) from None
            if change.removes:
                _forget(change, records)
    folders = [folder for change in plan.changes if change.removes for folder in change.record.made_folders]
    for folder in sorted(folders, reverse=True):
        # It stays if anything else is in it.
        with suppress(OSError):
            folder.rmdir()
    return {path: backup if backup and backup.exists() else None for path, backup in changed.items()}


def _write(change: Change, records: Records) -> Path | None:
    _check_unchanged(change)
    record, backup = change.record, _backed_up(change)
    if change.after is None:
        files.target_of(change.path).unlink()
        return backup
    earlier, folders = records.of(change.path), files.missing_folders(change.path)
    if not change.removes:
        # First, since steps that were never taken do no harm, while one that is not recorded stays for good.
        record = replace(
            record,
            written=digest(change.after),
            made_file=record.made_file or change.before is None,
            made_folders=(*record.made_folders, *folders),
            backups=tuple(dict.fromkeys([*record.backups, *filter(None, [backup])])),
        )
        records.keep(change.path, record)
    try:
        # A project's files are shared like its others. The user's may come to hold tokens.
        for folder in folders:
            folder.mkdir(0o777 if record.workspace else 0o700, exist_ok=True)
        _check_unchanged(change)
        files.replace(change.path, change.after, new_mode=0o666 if record.workspace else files.PRIVATE)
    except (OSError, MelraError):
        records.keep(change.path, earlier)
        if backup and backup not in change.record.backups:
            _drop_if_redundant(backup, change.path)
        raise
    return backup


def _check_unchanged(change: Change) -> None:
    if files.read(change.path) != change.before:
        raise MelraError(
            "client_config_changed",
            f"Something else changed {change.path} while setup was running, so it was left alone.",
            "Run the command again.",
        )


def _backed_up(change: Change) -> Path | None:
    record = change.record
    if change.before is None:
        return None
    if digest(change.before) == record.written:
        # It is as setup left it, so whatever in it is the user's has been saved already.
        if record.backups and record.backups[-1].exists():
            return record.backups[-1]
        if record.made_file and not record.backups:
            return None
    # Beside a link, it stays out of the user's dotfile repository. But a project's link may lead anywhere,
    # and what it leads to must not be copied to where an agent reads.
    backup = files.free_backup_name(files.target_of(change.path) if record.workspace else change.path)
    files.back_up(change.path, change.before, backup)
    return backup


def _forget(change: Change, records: Records) -> None:
    for backup in change.record.backups:
        _drop_if_redundant(backup, change.path)
    records.keep(change.path, None)


def _drop_if_redundant(backup: Path, path: Path) -> None:
    # If the user has linked the file to its backup, that is the only copy.
    with suppress(OSError, MelraError):
        if files.read(backup) == files.read(path) and not backup.samefile(path):
            backup.unlink()
