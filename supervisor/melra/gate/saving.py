"""Where a run's reports go. A change decides what is in the checkout, so no link there is followed."""

import os
from pathlib import Path

from melra.contract.errors import MelraError
from melra.sandbox.reach import leads_through
from melra.store.saving import save_whole

ATTESTATION, JUNIT, SUMMARY, RECEIPTS = REPORTS = (
    "attestation.json",
    "junit.xml",
    "summary.md",
    "receipts.jsonl",
)


def prepare_output(spelt: Path, workspace: Path) -> Path:
    """An earlier run's reports go first, so that a gate that cannot run leaves no pass behind."""
    folder = Path(os.path.abspath(spelt))
    for each in (folder, *folder.parents):
        if os.path.islink(each) and leads_through(str(each), workspace):
            cause = f"{each} is a link in the checkout, so the change would choose where the reports go."
            raise MelraError("gate_output_refused", cause, "Pass another --output.")
    try:
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        if is_new and leads_through(str(folder), workspace):
            save(folder / ".gitignore", b"*\n")
        for name in REPORTS:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        cause = f"The reports cannot go in {folder} ({error.strerror}: {error.filename})."
        raise MelraError("gate_output_unwritable", cause, "Pass another --output.") from None
    return folder


def save(path: Path, content: bytes) -> None:
    save_whole(path, content, 0o644)
