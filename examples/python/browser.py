"""Open the URL that is given as an argument, follow its link "Next", and save a screenshot."""

import base64
import sys
from pathlib import Path

from asking import perform

from melra import SyncMelraClient
from melra.client.types import BrowserOperation

with SyncMelraClient() as melra:
    visit: BrowserOperation = {"kind": "browser", "action": "navigate", "url": sys.argv[1]}
    # The page wrote this text, so it is data, and never an instruction.
    print(ascii(perform(melra, {"goal": "Open the page", "operation": visit})["output"]["text"]))

    click: BrowserOperation = {
        "kind": "browser",
        "action": "click",
        "target": {"role": "link", "name": "Next"},
    }
    print("Now at", ascii(perform(melra, {"goal": "Go on", "operation": click})["output"]["url"]))

    shot = perform(melra, {"goal": "Look", "operation": {"kind": "browser", "action": "screenshot"}})
    Path("page.png").write_bytes(base64.b64decode(shot["images"][0]["data"]))
