"""Fetch the URL that is given as an argument. The receipt says which hosts were reached."""

import sys

from asking import perform

from melra import SyncMelraClient

with SyncMelraClient() as melra:
    done = perform(
        melra,
        {
            "goal": "Fetch a page",
            "operation": {"kind": "http", "action": "request", "url": sys.argv[1]},
            "requiredEvidence": [{"type": "result_equals", "path": "status", "value": 200}],
        },
    )
    print(done["output"]["status"], ascii(done["output"]["content"][:60]))
    print("Reached", [each["host"] for each in done["receipt"]["network"]["hosts"]])
