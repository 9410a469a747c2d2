"""`melra connect`. Typed plainly, it never gets here: `main` goes straight to the bridge."""

from melra_executors import bridge


def connect(*, socket: str | None = None, wait: float = bridge.WAIT_SECONDS) -> int:
    """Carry MCP on stdin and stdout to a running supervisor, across its restarts.

    Parameters
    ----------
    socket
        The default is MELRA_SOCKET. If the supervisor asks for a token, set MELRA_HTTP_TOKEN.
    wait
        How many seconds a call waits for a supervisor that is down.
    """
    return bridge.main([f"--wait={wait}", *([f"--socket={socket}"] if socket else [])])
