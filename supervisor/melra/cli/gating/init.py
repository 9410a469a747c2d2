"""`melra gate init`"""

from melra.cli import shell
from melra.cli.gating import common


def init() -> None:
    """Write a first melra-gate.toml for this Python, Node, Rust or Go project."""
    from melra.gate.drafting.writing import write_first
    from melra.gate.file import NAME
    from melra.gate.repository import find_checkout

    top = find_checkout(common.start_folder())
    drafted = write_first(top)
    lines = [
        f"Wrote {top / NAME}, with these checks: {', '.join(drafted.checks)}.",
        *drafted.notes,
        f"Next, commit these to the base branch, where the gate looks: {', '.join([NAME, *drafted.locks])}.",
        "Then try it with `melra gate run --base HEAD`.",
    ]
    for line in lines:
        shell.tell(shell.visible(line))
    if not shell.for_a_person():
        shell.print_json({"path": str(top / NAME), "checks": drafted.checks, "notes": drafted.notes})
