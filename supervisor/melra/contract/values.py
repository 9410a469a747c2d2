"""Find and compare values in JSON."""

MISSING = object()


def value_at(value: object, path: str) -> object:
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step, MISSING)
        elif isinstance(value, list) and step.isascii() and step.isdigit() and int(step) < len(value):
            value = value[int(step)]
        else:
            return MISSING
    return value


def same(found: object, expected: object) -> bool:
    # To Python, True == 1. To JSON they differ, while 1 and 1.0 do not.
    return isinstance(found, bool) == isinstance(expected, bool) and found == expected
