"""What Herdr offers only on its command line."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence

import trio

from melra.contract.errors import MelraError
from melra.mesh.herdr.calls import CALL_SECONDS, MAX_REPLY_BYTES, too_much
from melra.store.membership import without_password


async def run_herdr(environment: Mapping[str, str], arguments: Sequence[str]) -> str:
    # A relative entry would run a program from the current folder, where an agent may write.
    folders = filter(os.path.isabs, environment.get("PATH", os.defpath).split(os.pathsep))
    search_path, command = os.pathsep.join(folders), " ".join(arguments)
    program = _find(environment.get("HERDR_BIN") or "herdr", search_path)
    try:
        process = await trio.lowlevel.open_process(
            [program, *arguments],
            env={**without_password(environment), "PATH": search_path},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise _failed(command, f"did not start: {error.strerror}") from None
    output, errors = bytearray(), bytearray()
    try:
        with trio.move_on_after(CALL_SECONDS) as limit:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_drain, process.stdout, output, limit)
                nursery.start_soon(_drain, process.stderr, errors, limit)
            await process.wait()
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
    if max(len(output), len(errors)) > MAX_REPLY_BYTES:
        raise too_much(f"`{command}`")
    if limit.cancelled_caught:
        raise _failed(command, f"did not end within {CALL_SECONDS} s")
    if process.returncode:
        said = errors.decode(errors="replace").strip()[-300:]
        raise _failed(command, f"exited with {process.returncode}: {said!r}")
    return output.decode(errors="replace").strip()


def _find(name: str, search_path: str) -> str:
    program = shutil.which(name, path=search_path)
    if program is None or not os.path.isabs(program):
        raise MelraError(
            "herdr_program_not_found",
            f"{name!r} is neither a program's absolute path nor in an absolute folder of PATH.",
            "Set HERDR_BIN to the full path of `herdr`.",
        )
    return program


async def _drain(pipe: trio.abc.ReceiveStream | None, kept: bytearray, limit: trio.CancelScope) -> None:
    if pipe is None:
        return
    async with pipe:
        async for piece in pipe:
            kept += piece
            if len(kept) > MAX_REPLY_BYTES:
                limit.cancel()


def _failed(command: str, how: str) -> MelraError:
    return MelraError("herdr_program_failed", f"`herdr {command}` {how}.", "Run it by hand to see why.")
