"""Talk to one tmux server, and read its panes."""

import os
import secrets
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import trio

from melra.contract.errors import MelraError
from melra.store.membership import without_password

Command = Sequence[str]
_PATIENCE_SECONDS = 30
_ENDING_SECONDS = 2
_STEP_SECONDS = 0.02


class Pane(NamedTuple):
    """Each field is text, as tmux gives it."""

    server_id: str
    id: str
    window_id: str
    session_id: str
    pid: str
    is_dead: str
    is_active: str
    window_is_active: str
    window_number: str
    window_name: str
    window_names_itself: str
    window_activity: str
    session_name: str
    session_clients: str
    path: str
    title: str
    # `PID NAME KIND`, if the mesh started its agent.
    mark: str

    @property
    def pane_id(self) -> str:
        """tmux uses `%3` again after a restart, so ours names the server too."""
        return f"{self._server_prefix}:p{self.id[1:]}"

    @property
    def tab_id(self) -> str:
        return f"{self._server_prefix}:t{self.window_id[1:]}"

    @property
    def workspace_id(self) -> str:
        return f"{self._server_prefix}w{self.session_id[1:]}"

    @property
    def _server_prefix(self) -> str:
        started, pid = map(int, self.server_id.split())
        return f"t{started % 16**6:06x}{pid:x}"


MARK = "@melra-agent"
_FORMATS = Pane(
    "start_time} #{pid",
    *("pane_id", "window_id", "session_id", "pane_pid", "pane_dead", "pane_active", "window_active"),
    *("window_index", "window_name", "automatic-rename", "window_activity", "session_name"),
    *("session_attached", "pane_current_path", "pane_title", MARK),
)


class Server:
    def __init__(self, environment: Mapping[str, str]) -> None:
        folder = f"{environment.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.getuid()}"
        self._named = environment.get("TMUX", "").rsplit(",", 2)[0]
        self.socket = os.path.realpath(self._named or f"{folder}/default")
        self._environment = {
            name: value
            for name, value in without_password(environment).items()
            if not name.startswith("TMUX_P")
        }
        folders = filter(os.path.isabs, environment.get("PATH", os.defpath).split(os.pathsep))
        self._program = shutil.which("tmux", path=os.pathsep.join(folders))
        # What a pane shows, or is called, cannot pass for the end of a field.
        self._cut = f"<{secrets.token_hex(8)}>"

    def is_running(self) -> bool:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
            try:
                probe.connect(self.socket)
            except (FileNotFoundError, ConnectionRefusedError):
                return False
            except OSError:
                pass
        return True

    async def run(self, *commands: Command, stdin: bytes = b"") -> str:
        """In order, up to the first that fails."""
        if self._program is None:
            raise MelraError("tmux_not_found", "There is no tmux on PATH.", "Install it, or use Herdr.")
        words = [word for command in commands for word in (";", *map(_as_one_word, command))][1:]
        # Left to itself, tmux makes the default socket's folder.
        argv = [self._program, "-u", *(("-S", self.socket) if self._named else ()), *words]
        try:
            with trio.fail_after(_PATIENCE_SECONDS):
                done = await trio.run_process(
                    argv,
                    stdin=stdin or subprocess.DEVNULL,
                    capture_stdout=True,
                    capture_stderr=True,
                    check=False,
                    env=self._environment,
                    cwd="/",
                )
        except (trio.TooSlowError, OSError) as error:
            raise _failed(str(error) or f"no answer in {_PATIENCE_SECONDS} s") from None
        if done.returncode:
            raise _failed(done.stderr.decode(errors="replace").strip()[:300])
        return done.stdout.decode(errors="replace")

    async def survey(self, captured: Sequence[str] = ()) -> tuple[list[Pane], dict[str, str]]:
        """Every pane, and the screens of some, by one process. The screens are missing if one has gone."""
        row = "".join(f"#{{{each}}}{self._cut}," for each in _FORMATS) + f"{self._cut};"
        commands: list[Command] = [("list-panes", "-a", "-F", row)]
        for each in captured:
            commands += [("display-message", "-p", f"{self._cut}!"), ("capture-pane", "-p", "-t", each)]
        try:
            listing, *screens = (await self._whole_answer(commands)).split(f"{self._cut}!\n")
        except MelraError:
            if captured:
                return await self.survey()
            if await self._ends_soon():
                return [], {}
            raise
        rows = (each.split(f"{self._cut},")[:-1] for each in listing.split(f"{self._cut};\n")[:-1])
        # A window can be linked into several sessions.
        panes = {pane.id: pane for pane in map(Pane._make, rows)}
        return list(panes.values()), dict(zip(captured, screens, strict=True))

    async def _whole_answer(self, commands: Sequence[Command]) -> str:
        """A client whose server is ending can exit with 0 after any part of its output."""
        end = f"{self._cut}."
        answer, is_whole, _ = (await self.run(*commands, ("display-message", "-p", end))).partition(end)
        if not is_whole:
            raise _failed("its answer was cut short")
        return answer

    async def _ends_soon(self) -> bool:
        """A server that is ending still listens for a moment, and serves nobody."""
        with trio.move_on_after(_ENDING_SECONDS):
            while self.is_running():  # noqa: ASYNC110  # It is not our child, so nothing tells us.
                await trio.sleep(_STEP_SECONDS)
            return True
        return False


def _as_one_word(word: str) -> str:
    """A semicolon at the end of an argument would end the command."""
    return f"{word[:-1]}\\;" if word.endswith(";") else word


def literal(text: str) -> str:
    """For an argument in which tmux expands formats, and `#(…)` would run a shell."""
    return text.replace("#", "##")


def _failed(said: str) -> MelraError:
    return MelraError("tmux_failed", f"tmux failed ({said}).", "Check that `tmux list-panes -a` works.")
