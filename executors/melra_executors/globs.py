"""The contract's glob: anchored, with only `*`, which matches any run, slashes included."""


def glob_matches(pattern: str, text: str) -> bool:
    # No regular expression: many stars against a hostile text would backtrack without end.
    first, *rest = pattern.split("*")
    if not rest:
        return text == first
    *middle, last = rest
    position, end = len(first), len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        position = text.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True
