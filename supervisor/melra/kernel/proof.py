"""Enforced mode does not take its sandbox on trust. It sends a probe through one before it serves."""

import os
import select
import socket
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from melra.contract.effect import Footprint
from melra.contract.errors import MelraError
from melra.contract.operations import TerminalOperation
from melra.contract.wire import Wire
from melra.effects.handler import Surroundings
from melra.effects.terminal.launching import Ending, Launch
from melra.store.holder import Holder

# A sandbox has its own of each, and may write there.
_SHARED_FOLDERS = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))


class _Findings(Wire):
    escapes: Annotated[list[Annotated[str, Field(max_length=40)]], Field(max_length=20)]


async def prove_boundary(surroundings: Surroundings) -> None:
    """With the flags, the mounts and the launch of a real command."""
    site, name = surroundings.pool.site, f".melra-probe-{uuid.uuid4().hex}"
    folders = {site.workspace: "write_workspace", site.home: "write_home"}
    folders = dict.fromkeys(_SHARED_FOLDERS, "write_host") | folders
    with ExitStack() as stack:
        for folder in folders:
            stack.callback(_remove, folder / name)
        listeners = {
            "reach_loopback": stack.enter_context(socket.create_server(("127.0.0.1", 0))),
            "reach_sockets": stack.enter_context(socket.create_server(f"\0{name}", family=socket.AF_UNIX)),
        }
        me = Holder.of_this_process("")
        targets = {
            "mark": name,
            "write": _identified(folders),
            "port": listeners["reach_loopback"].getsockname()[1],
            "keys": _identified([site.home / "keys" / "signing.pem", site.home / "payload.key"]),
            "pid": me.pid,
            "startTime": me.start_time,
        }
        escapes = await _launch(surroundings, targets)
        escapes += sorted({way for folder, way in folders.items() if os.path.lexists(folder / name)})
        escapes += [way for way, listener in listeners.items() if _was_called(listener)]
    if escapes:
        raise MelraError(
            f"enforced_mode_boundary_broken:{escapes[0]}",
            f"A probe got out of the sandbox ({', '.join(escapes)}), so nothing is served.",
            "Check that the sandbox's program is the real one, with no wrapper. `melra doctor` names it.",
        )


async def _launch(surroundings: Surroundings, targets: object) -> list[str]:
    pool = surroundings.pool
    footprint = Footprint(read=["."], write=["."] if await pool.has_overlay() else [])
    operation = TerminalOperation(kind="terminal", action="run", command="probe")
    request = Launch(surroundings, operation, footprint, [], [], [], frozenset()).request()
    async with pool.command() as sandbox:
        try:
            await sandbox.channel.send(request | {"probe": targets})
            _, message, streams = await sandbox.channel.receive("result")
            await sandbox.end()
            printed = streams[: sandbox.channel.checked(Ending, message).stdout_bytes]
            return _Findings.model_validate_json(printed).escapes.copy()
        except (MelraError, ValidationError) as error:
            why = error.code if isinstance(error, MelraError) else "no findings"
            raise MelraError(
                "enforced_mode_boundary_unproven",
                f"The probe did not finish ({why}), so nothing shows that the sandbox holds.",
                "Run `melra doctor`.",
            ) from None


def _identified(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    found = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            found.append((str(path), status.st_dev, status.st_ino))
    return found


def _was_called(listener: socket.socket) -> bool:
    calls = select.poll()
    calls.register(listener, select.POLLIN)
    return bool(calls.poll(0))


def _remove(mark: Path) -> None:
    with suppress(OSError):
        mark.unlink()
