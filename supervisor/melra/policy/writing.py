"""Write a first policy file, with a schema beside it for editors."""

import json
from pathlib import Path

from melra.policy.model import Preset
from melra.policy.schema import policy_schema

_SCHEMA_FILE = "policy.schema.json"


def create_policy(path: Path, preset: Preset) -> bool:
    """False if there is one already, which is left as it is. The schema is brought up to date either way."""
    schema, text = path.with_name(_SCHEMA_FILE), json.dumps(policy_schema(), indent=2) + "\n"
    if not schema.exists() or schema.read_text(errors="replace") != text:
        schema.write_text(text)
    try:
        with path.open("x") as file:
            file.write(json.dumps({"$schema": f"./{_SCHEMA_FILE}", "preset": preset}, indent=2) + "\n")
    except FileExistsError:
        return False
    return True
