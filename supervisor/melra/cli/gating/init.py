"""`melra gate init`"""


def init() -> None:
    """Write a first melra-gate.toml for this Python, Node, Rust or Go project."""
    raise NotImplementedError
