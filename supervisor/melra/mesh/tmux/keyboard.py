"""Put a prompt into an agent's input box, and submit it once."""

import uuid
from collections.abc import Awaitable, Callable

import trio

from melra.contract.errors import MelraError
from melra.mesh.panes import NothingTyped
from melra.mesh.screens import read_screen, takes_a_prompt
from melra.mesh.tmux.server import Server

_STEP_SECONDS = 0.05
# An Enter that comes sooner after a paste is taken for a part of it.
_AFTER_PASTE_SECONDS = 0.3
_REACTION_SECONDS = 2.0
_FRAME = " │┃║>❯›"  # noqa: RUF001


class Keyboard:
    def __init__(
        self, server: Server, pane: str, kind: str, look: Callable[[], Awaitable[tuple[str, str]]]
    ) -> None:
        """`look` gives the title and the screen, and raises if the agent is no longer the one there."""
        self._server, self._pane, self._kind, self._look = server, pane, kind, look

    async def submit(self, text: str) -> None:
        before = await self._ready_screen()
        await self._send(text, is_paste=True)
        if not await self._changes_from(before):
            raise _unsent("The agent did not show the text, so Enter was not pressed.")
        await self._settle()
        # A second Enter sends nothing twice, and is pressed only if the first did nothing at all.
        for _ in range(2):
            title, drafted = await self._look()
            # Without its echo a screen may have lost its input box, under which no quoted dialog counts.
            screens = (drafted, _without_echo(drafted, text))
            if all(read_screen(self._kind, title, each) == "blocked" for each in screens):
                raise _unsent("A dialog opened after the text was pasted, so Enter was not pressed.")
            await self._send("\r")
            if await self._changes_from(drafted):
                return
        raise _unsent("The text is in the input box, and the agent did not react to Enter.")

    async def clear(self) -> None:
        await self._ready_screen()
        await self._send("x", is_paste=True)
        await self._settle()
        drafted = await self._ready_screen()
        await self._send("\x03")
        await self._changes_from(drafted)

    async def _ready_screen(self) -> str:
        deadline = trio.current_time() + _REACTION_SECONDS
        while True:
            try:
                title, screen = await self._look()
            except MelraError as error:
                raise NothingTyped.of(error) from None
            if takes_a_prompt(self._kind, shows := read_screen(self._kind, title, screen)):
                return screen
            if trio.current_time() > deadline:
                code = "agent_blocked" if shows == "blocked" else "agent_not_ready"
                raise NothingTyped(
                    code,
                    "Its screen shows no input box that would take a prompt.",
                    "Read its pane to see why.",
                )
            await trio.sleep(_STEP_SECONDS)

    async def _changes_from(self, screen: str) -> bool:
        deadline = trio.current_time() + _REACTION_SECONDS
        while trio.current_time() < deadline:
            await trio.sleep(_STEP_SECONDS)
            if (await self._look())[1] != screen:
                return True
        return False

    async def _settle(self) -> None:
        last, deadline = (await self._look())[1], trio.current_time() + _REACTION_SECONDS
        while trio.current_time() < deadline:
            await trio.sleep(_AFTER_PASTE_SECONDS)
            if last == (last := (await self._look())[1]):
                return

    async def _send(self, text: str, *, is_paste: bool = False) -> None:
        """Not by `send-keys`, which copy mode would swallow and `synchronize-panes` copy to other panes."""
        buffer = f"melra-{uuid.uuid4().hex}"
        paste = ("paste-buffer", "-d", "-r", *(("-p",) * is_paste), "-b", buffer, "-t", self._pane)
        # In any mode a paste loses its brackets, and each newline would submit a part of it.
        leave_modes = ("copy-mode", "-q", "-t", self._pane)
        await self._server.run(("load-buffer", "-b", buffer, "-"), leave_modes, paste, stdin=text.encode())


def _without_echo(screen: str, text: str) -> str:
    """A prompt may quote a dialog."""
    bare = "".join(text.split())
    return "\n".join(
        "" if (words := "".join(line.strip(_FRAME).split())) and words in bare else line
        for line in screen.split("\n")
    )


def _unsent(cause: str) -> MelraError:
    return MelraError("prompt_unsent", cause, "Read its pane.")
