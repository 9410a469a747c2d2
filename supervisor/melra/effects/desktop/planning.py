"""Plan an action on a desktop."""

import re
from collections.abc import Sequence

from pydantic.alias_generators import to_camel

from melra.contract.computer import ComputerOperation
from melra.contract.effect import PRIVATE_DISPLAY, Effect, Footprint
from melra.contract.errors import MelraError
from melra.contract.request import Request
from melra.effects.desktop.desktops import Desktops
from melra.effects.handler import is_true, with_default_evidence
from melra.policy.decide import Proposal

READS = ("capabilities", "inspect", "screenshot")
_POINTING = ("click", "move", "drag", "scroll")
# The actions that each field is for. They cannot do without it, unless it is `_OPTIONAL`.
_USERS: dict[str, Sequence[str]] = {
    "target": (*_POINTING, "type", "inspect", "screenshot"),
    **dict.fromkeys(("x", "y"), _POINTING),
    **dict.fromkeys(("to_x", "to_y"), ("drag",)),
    "text": ("type",),
    "key": ("key",),
    "delta_y": ("scroll",),
}
_OPTIONAL = ("target", "x", "y")
# All but Tab and the ends of lines. To a program they would be commands, such as Ctrl-C.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def propose_action(
    desktops: Desktops, request: Request, operation: ComputerOperation, owner: str
) -> Proposal:
    action, footprint, obstacle = operation.action, desktops.reach(owner), None
    reads = action in READS
    try:
        _check(operation)
        if action != "capabilities":
            obstacle = desktops.obstacle(owner, action)
    except MelraError as error:
        obstacle = error
    if reads:
        footprint = Footprint(display=footprint.display)
    else:
        request = with_default_evidence(request, [is_true("success")])
    effect = Effect(
        capability=f"computer.{action}",
        effect="read" if reads else "mutate",
        risk="low" if reads else "high",
        target=_target(operation),
        traits=["network"] if footprint.hosts else [],
        footprint=footprint,
    )
    # As for input to a job: what stays in the sandboxes needs no undoing.
    stays_inside = footprint.display == PRIVATE_DISPLAY and not footprint.direct
    return Proposal(request, effect, (effect.target,), obstacle, needs_no_undo=stays_inside)


def _target(operation: ComputerOperation) -> str:
    if target := operation.target:
        return f"element:{target.role or '*'}:{target.name or '*'}"
    if operation.x is not None and operation.y is not None:
        return f"{operation.coordinate_space}:{operation.x:g},{operation.y:g}"
    return "active-desktop"


def _check(operation: ComputerOperation) -> None:
    action, target = operation.action, operation.target
    for name, actions in _USERS.items():
        spelt, is_given = to_camel(name), getattr(operation, name) is not None
        if is_given and action not in actions:
            cause = f"`{spelt}` is for {', '.join(actions)}, and {action} would ignore it."
            raise MelraError(f"computer_field_unused:{spelt}", cause, "Leave it out.")
        if not is_given and action in actions and name not in _OPTIONAL:
            raise MelraError(f"computer_field_missing:{spelt}", f"{action} needs `{spelt}`.", "Add it.")
    coordinates = sum(each is not None for each in (operation.x, operation.y))
    is_named = target and (any(map(str.isalnum, target.role or "")) or (target.name or "").strip())
    is_unaimed = action in ("click", "move", "drag") and not (target or coordinates)
    if is_unaimed or coordinates == 1 or (target and (coordinates or not is_named)):
        fix = "Give either `target`, with a `role` or a `name`, or both `x` and `y`."
        raise MelraError("computer_target_invalid", "It is not clear where to act.", fix)
    points = (operation.x, operation.y, operation.to_x, operation.to_y)
    if operation.coordinate_space == "normalized" and any((each or 0) > 1 for each in points):
        fix = 'For pixels, add `coordinateSpace: "pixel"`.'
        raise MelraError("computer_coordinates_out_of_range", "Normalized coordinates run from 0 to 1.", fix)
    if found := _CONTROL.search(operation.text or ""):
        cause = f"`text` holds the control character U+{ord(found[0]):04X}, which cannot be typed."
        raise MelraError("computer_text_invalid", cause, "Take it out. `key` presses Escape and the like.")
