"""Writes the generated files."""

import json
from pathlib import Path

from schema.languages import as_python, as_typescript
from schema.publishing import published

_CHECKOUT = Path(__file__).parents[1]


def generated() -> dict[Path, str]:
    schema = published()
    return {
        _CHECKOUT / "schema/melra.schema.json": json.dumps(schema, indent=2) + "\n",
        _CHECKOUT / "supervisor/melra/client/types.py": as_python(schema),
        _CHECKOUT / "sdk-ts/src/types.ts": as_typescript(schema),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
