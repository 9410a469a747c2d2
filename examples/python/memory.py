"""Keep a note, and find it in a later session."""

from asking import perform

from melra import SyncMelraClient
from melra.client.types import MemoryOperation

with SyncMelraClient() as melra:
    put: MemoryOperation = {
        "kind": "memory",
        "action": "put",
        "key": "staging",
        "value": "Listens on port 8443",
    }
    perform(melra, {"goal": "Keep the port", "operation": put})

with SyncMelraClient() as melra:
    search: MemoryOperation = {"kind": "memory", "action": "search", "query": "staging port"}
    for memory in perform(melra, {"goal": "Find the port", "operation": search})["output"]["memories"]:
        print(f"{memory['key']}: {memory['value']}")
