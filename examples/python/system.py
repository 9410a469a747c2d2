"""Ask what this MELRA can do, and what it runs on. A read needs no approval."""

from melra import SyncMelraClient

with SyncMelraClient() as melra:
    capabilities = melra.capabilities()
    print("Preset:", capabilities["policy"]["preset"])
    print("Kinds:", ", ".join(capabilities["operations"]))

    task = melra.plan({"goal": "Describe the host", "operation": {"kind": "system", "action": "info"}})
    print("Platform:", melra.execute(task["id"])["output"]["platform"])
