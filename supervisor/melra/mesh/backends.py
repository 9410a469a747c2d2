"""Choose between Herdr and tmux."""

from collections.abc import Mapping

from melra.contract.errors import MelraError
from melra.mesh.book import Book
from melra.mesh.herdr import Herdr, socket_path
from melra.mesh.panes import Panes
from melra.mesh.records import AgentLease
from melra.mesh.tmux.panes import Tmux

_OF_HERDR = ("HERDR_PANE_ID", "HERDR_SOCKET_PATH", "HERDR_SESSION")


def choose_panes(environment: Mapping[str, str], book: Book) -> Panes:
    name = environment.get("MELRA_MESH_BACKEND", "").strip().lower() or _at_hand(environment)
    if name not in ("herdr", "tmux"):
        cause = f"MELRA_MESH_BACKEND is {name[:40]!r}."
        raise MelraError("setting_invalid:MELRA_MESH_BACKEND", cause, "Set it to `herdr` or `tmux`.")
    return Herdr(environment, book) if name == "herdr" else Tmux(environment, book)


def panes_of(lease: AgentLease, environment: Mapping[str, str], book: Book) -> Panes:
    where = {"HERDR_SOCKET_PATH": lease.server, "TMUX": f"{lease.server},0,0"}
    return choose_panes({**environment, **where, "MELRA_MESH_BACKEND": lease.backend}, book)


def _at_hand(environment: Mapping[str, str]) -> str:
    if any(map(environment.get, _OF_HERDR)):
        return "herdr"
    return "herdr" if not environment.get("TMUX") and socket_path(environment).is_socket() else "tmux"


async def own_pane(panes: Panes, environment: Mapping[str, str]) -> str:
    """Empty outside any."""
    return await panes.own_pane() if isinstance(panes, Tmux) else environment.get("HERDR_PANE_ID", "")
