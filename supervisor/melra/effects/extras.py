"""Kinds of effect that need more than MELRA's own install, and how to get it."""

from collections.abc import Sequence
from importlib.util import find_spec

from melra.contract.errors import MelraError


def lacking(
    code: str, extra: str, modules: Sequence[str], absent_packages: Sequence[str] = ()
) -> MelraError | None:
    """`absent_packages` are Debian's names for the programs that were looked for and not found."""
    causes, fixes = [], []
    if any(find_spec(module) is None for module in modules):
        causes.append(f"MELRA's `{extra}` extra")
        fixes.append(f"`uv tool install --link-mode copy '.[{extra}]'` in a clone of MELRA")
    if absent_packages:
        causes.extend(absent_packages)
        fixes.append(f"`sudo apt install {' '.join(absent_packages)}`, or the like for this system")
    if not causes:
        return None
    cause = f"This effect needs what is not installed: {', '.join(causes)}."
    return MelraError(code, cause, f"The operator can run {', and '.join(fixes)}, and then restart MELRA.")
