"""The peers that benchmarks/run installed from npm."""

import json
from pathlib import Path

NODE_MODULES = Path(__file__).parents[1] / "node_modules"


def installed_version(package: str) -> str:
    return json.loads((NODE_MODULES / package / "package.json").read_text())["version"]
