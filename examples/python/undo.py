"""Take back what a task did to the workspace. The undo is a task too, with a receipt of its own."""

from pathlib import Path

from asking import perform

from melra import SyncMelraClient
from melra.client.types import FileOperation, HistoryOperation

draft = Path("draft.txt")
with draft.open("x") as file:
    file.write("A week's work")

with SyncMelraClient() as melra:
    delete: FileOperation = {"kind": "file", "action": "delete", "path": draft.name}
    mistake = perform(melra, {"goal": "Tidy up", "operation": delete})
    print("Exists:", draft.exists(), "Undoable:", mistake["receipt"]["undoable"])

    undo: HistoryOperation = {"kind": "history", "action": "undo", "taskId": mistake["task"]["id"]}
    perform(melra, {"goal": "Bring it back", "operation": undo})
    print("Back:", draft.read_text())
