"""Setup's questions. Nothing is written until the last one has been answered."""

import re
from collections.abc import Sequence

from melra.cli import shell
from melra.clients.catalog import CLIENTS
from melra.clients.model import Client
from melra.clients.planning import Plan, Planner
from melra.clients.preview import preview
from melra.contract.errors import MelraError
from melra.policy.model import Preset

_PRESETS: dict[Preset, str] = {
    "coding": "asks only for what cannot be undone (recommended)",
    "careful": "asks for every change",
    "ci": "never asks",
}


def ask_to_install(
    planner: Planner, preset: Preset | None, has_policy: bool, disable_builtin_tools: bool
) -> tuple[list[Plan], Preset | None]:
    """A question that a flag or an existing policy has answered is not asked."""
    _say(f"Setting up MELRA in {planner.host.workspace}")
    clients = _ask_clients([client for client in CLIENTS.values() if planner.host.has(client)])
    if preset is None and not has_policy:
        preset = _ask_preset()
    switchable = ", ".join(client.title for client in clients if client.builtin_tools)
    if switchable and not disable_builtin_tools:
        _say("", "An agent that keeps its own shell and edit tools can go around MELRA.")
        disable_builtin_tools = _agrees(f"Turn them off in {switchable}?", default=False)
    plans = []
    for client in clients:
        try:
            disable = disable_builtin_tools and client.builtin_tools is not None
            plans.append(planner.install(client, disable_builtin_tools=disable))
        except MelraError as error:
            if len(clients) == 1:
                raise
            _say("", f"{client.title} is left out. {error.advice}")
    if not plans:
        raise _declined("No client's file can be changed.")
    policy = [] if has_policy else [f"Policy: create {planner.home}/policy.json, with the preset `{preset}`"]
    ask_to_proceed(plans, policy)
    return plans, preset


def ask_to_proceed(plans: Sequence[Plan], more: Sequence[str] = ()) -> None:
    if lines := [*more, *(line for plan in plans if plan.config_path for line in preview(plan))]:
        _say("", *lines, "")
        if not _agrees("Make these changes?", default=True):
            raise _declined("You said no.")


def _ask_clients(installed: Sequence[Client]) -> list[Client]:
    listed = [f"  {number}. {client.title} ({client.name})" for number, client in enumerate(installed, 1)]
    _say("", "These clients are installed:" if installed else "No MCP client was found.", *listed)
    known = {**CLIENTS, **{str(number): client for number, client in enumerate(installed, 1)}}
    while True:
        question = "Set up which? Numbers or names [all]" if installed else "Set up which? Names [generic]"
        words = re.findall(r"[^\s,]+", _answer(question))
        if words in ([], ["all"]):
            return list(installed) or [CLIENTS["generic"]]
        if not (unknown := [word for word in words if word not in known]):
            return list({known[word].name: known[word] for word in words}.values())
        _say(f"{unknown[0]!r} is not a client. The names are: {', '.join(CLIENTS)}.")


def _ask_preset() -> Preset:
    numbered = {str(number): preset for number, preset in enumerate(_PRESETS, 1)}
    listed = [f"  {number}. {preset:8} {_PRESETS[preset]}" for number, preset in numbered.items()]
    _say("", "When should MELRA ask you before an agent acts?", *listed)
    known = numbered | {str(preset): preset for preset in _PRESETS}
    while (answer := _answer("Which preset? [coding]") or "coding") not in known:
        _say(f"{answer!r} is not a preset.")
    return known[answer]


def _agrees(question: str, *, default: bool) -> bool:
    while (answer := _answer(f"{question} [{'Y/n' if default else 'y/N'}]")) not in (
        "",
        "y",
        "yes",
        "n",
        "no",
    ):
        _say("Answer y or n.")
    return answer.startswith("y") if answer else default


def _answer(question: str) -> str:
    try:
        # Ctrl-D must not pass for Enter, which accepts a default.
        if (answer := shell.answer_to(question)) is None:
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        _say("", "Nothing was changed.")
        raise
    return answer


def _say(*lines: str) -> None:
    for line in lines:
        shell.tell(shell.visible(line, keep=""))


def _declined(cause: str) -> MelraError:
    return MelraError("setup_declined", f"{cause} Nothing was changed.", "Run it again when you are ready.")
