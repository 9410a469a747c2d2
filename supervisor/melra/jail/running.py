"""Start an enforced supervisor, and an agent whose only way to act is through it."""

import os
import signal
import socket
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from melra.contract.canonical import JsonObject
from melra.contract.effect import Reach
from melra.contract.errors import MelraError, sole_error
from melra.egress.gateway import Gateway, Traffic, open_gateway
from melra.jail.agents import Agent
from melra.jail.cell import Cell
from melra.jail.grants import Grants
from melra.jail.keeper import Keeper
from melra.jail.terminal import Streams
from melra.kernel.kernel import Kernel
from melra.kernel.settings import Settings
from melra.kernel.startup import open_kernel
from melra.policy import defaults
from melra.receipts.redaction import redact
from melra.sandbox.process import Sandbox
from melra.serve.sdk import load_sdk
from melra_executors import landlock

if TYPE_CHECKING:
    from melra.serve.web.accepting import Routes

_PASSED_ON = (signal.SIGINT, signal.SIGQUIT)
_POLICY_SECONDS = 2.0
# The socket, a terminal, and a pipe for each stream.
_HANDED_OVER = 5


@dataclass(frozen=True)
class Jail:
    name: str
    agent: Agent
    grants: Grants
    home: Path
    role: str = "jail"
    # What its socket serves besides the usual.
    routes: "Routes" = field(default_factory=dict)

    @property
    def owner(self) -> str:
        return f"{self.role}:{self.name}"


@dataclass(frozen=True)
class Ended:
    exit_code: int
    traffic: Traffic | None
    # The signal that told this process to stop, if one did.
    stopped_by: int | None


async def run_jail(settings: Settings, jail: Jail, announce: Callable[[JsonObject], None]) -> Ended:
    """`announce` is told what the jail is given, before the agent starts."""
    try:
        async with open_kernel(settings, warm=True) as kernel, AsyncExitStack() as stack:
            cell = Cell(settings, kernel.surroundings.pool.site, jail.agent, jail.home)
            sandbox = await _start(stack, kernel, cell)
            gateway = await _connect(stack, kernel, sandbox, cell, jail.grants)
            request = await _request(kernel, cell, jail, gateway)
            given = {
                "jailId": str(uuid.uuid4()),
                "program": jail.agent.argv[0],
                "hosts": jail.grants.hosts,
                "credentials": list(jail.grants.credentials),
                "variables": sorted(jail.grants.variables),
                "instructions": list(cell.instructions),
                "hiddenPaths": len(request["hidden"]),
                "sandbox": _report(cell, sandbox),
            }
            await _record(kernel, jail, "started", given)
            announce(given)
            exit_code, keeper = None, Keeper(sandbox, kernel.surroundings, jail.owner)
            try:
                exit_code = await _run_agent(kernel, sandbox, keeper, jail, request)
            finally:
                with trio.CancelScope(shield=True):
                    await sandbox.end()
                    traffic = await gateway.look() if gateway else None
                    how = {"exitCode": exit_code, "network": traffic and traffic.for_receipt()}
                    await _record(kernel, jail, "ended", {"jailId": given["jailId"], **how})
            return Ended(exit_code, traffic, keeper.stopped_by)
    except BaseExceptionGroup as group:
        raise sole_error(group) from None


async def _start(stack: AsyncExitStack, kernel: Kernel, cell: Cell) -> Sandbox:
    settings = kernel.governance.settings
    setup = {
        "workspace": str(settings.workspace),
        "hidden": settings.policy.hidden_patterns,
        "scratch": [*defaults.SCRATCH, *settings.policy.sandbox.scratch],
    }
    sandbox = Sandbox(cell, "jail", settings.home, setup)
    stack.push_async_callback(sandbox.end)
    await sandbox.ready()
    return sandbox


def _report(cell: Cell, sandbox: Sandbox) -> JsonObject:
    abi = sandbox.landlock or 0
    missing = {"landlock": abi < landlock.USABLE_FROM, "new_host_sockets": abi < landlock.SOCKETS_FROM}
    return {
        "backend": cell.name,
        "profile": sandbox.profile.name,
        "profileDigest": sandbox.profile.digest,
        "unenforced": [name for name, is_missing in missing.items() if is_missing],
    }


async def _connect(
    stack: AsyncExitStack, kernel: Kernel, sandbox: Sandbox, cell: Cell, grants: Grants
) -> Gateway | None:
    if not grants.hosts:
        return None
    usual = kernel.surroundings.way_out()
    # The operator has named each host, and only those are reached.
    policy = usual.policy.model_copy(update={"allow_localhost": True, "credentials": grants.credentials})
    shown = [*usual.shown, *cell.toolchains.furnishings.mounts, *cell.instructions.values()]
    reach = Reach(hosts=grants.hosts, credentials=list(grants.credentials))
    return await stack.enter_async_context(
        open_gateway(usual._replace(policy=policy, shown=shown), sandbox, reach)
    )


async def _request(kernel: Kernel, cell: Cell, jail: Jail, gateway: Gateway | None) -> JsonObject:
    surroundings = kernel.surroundings
    limits, cwd = surroundings.policy.sandbox.limits, _working_folder(kernel.governance.settings)
    program, *arguments = jail.agent.argv
    environment = cell.environment | {"PWD": cwd} | jail.agent.environment | jail.grants.variables
    return {
        "type": "run",
        "argv": [os.path.abspath(program) if "/" in program else program, *arguments],
        "cwd": cwd,
        "env": environment | (gateway.variables if gateway else {}),
        "files": gateway.files if gateway else {},
        "seeds": {
            name: text
            for provider in jail.agent.providers
            if provider.base_url_variable in jail.grants.variables
            for name, text in provider.seeds.items()
        },
        "limits": {"processes": limits.processes, "fileBytes": limits.file_bytes},
        "hidden": (await surroundings.surveyor.look()).hidden,
    }


def _working_folder(settings: Settings) -> str:
    with suppress(OSError):
        if Path.cwd().is_relative_to(settings.workspace):
            return os.getcwd()
    return str(settings.workspace)


async def _run_agent(
    kernel: Kernel, sandbox: Sandbox, keeper: Keeper, jail: Jail, request: JsonObject
) -> int:
    # The SDK is slow to load, which a refusal need not wait for.
    load_sdk()
    from melra.serve.web.accepting import serve_socket

    streams, serve = Streams(), partial(serve_socket, harness_tools=True, routes=jail.routes)
    # Under `nohup` it is ignored, and should stay so.
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    ours, theirs = socket.socketpair()
    with ours, trio.open_signal_receiver(signal.SIGWINCH, signal.SIGTERM, *hang_up, *_PASSED_ON) as signals:
        with theirs:
            await sandbox.channel.send(request | {"ttys": streams.ttys})
            await sandbox.channel.hand_over(theirs.fileno())
        await trio.lowlevel.wait_readable(ours)
        if len(fds := socket.recv_fds(ours, 1, _HANDED_OVER, socket.MSG_CMSG_CLOEXEC)[1]) != _HANDED_OVER:
            await keeper.await_start()
            raise sandbox.channel.garbage("no streams")
        with socket.socket(fileno=fds[0]) as listener, streams.carried(fds[1], fds[2:]) as last_output:
            try:
                ours.send(b".")
                await keeper.await_start()
                async with trio.open_nursery() as nursery:
                    kernel.surroundings.after_change = keeper.refresh
                    nursery.start_soon(serve, kernel, listener, keeper.identify)
                    nursery.start_soon(keeper.follow_hidden_paths)
                    nursery.start_soon(_follow_policy, kernel)
                    nursery.start_soon(_pass_signals, signals, keeper, streams)
                    exit_code = await keeper.await_end()
                    nursery.cancel_scope.cancel()
            finally:
                kernel.surroundings.after_change = None
                await sandbox.end()
            await trio.to_thread.run_sync(last_output, abandon_on_cancel=True)
    return exit_code


async def _pass_signals(signals: AsyncIterator[int], keeper: Keeper, streams: Streams) -> None:
    async for number in signals:
        if number == signal.SIGWINCH:
            streams.resize()
        else:
            await keeper.signal(number, last=number not in _PASSED_ON)


async def _follow_policy(kernel: Kernel) -> None:
    """So that a path which the operator hides leaves the view of an agent that asks for nothing."""
    while True:
        await trio.sleep(_POLICY_SECONDS)
        with suppress(MelraError):
            await kernel.governance.refresh()


async def _record(kernel: Kernel, jail: Jail, event: str, facts: JsonObject) -> None:
    known = {name: value for name, value in facts.items() if value is not None}
    fields, _ = redact({"event": event, **known})
    workspace = str(kernel.governance.settings.workspace)
    await kernel.store.write(lambda records: records.chain.add("jail", workspace, jail.owner, fields))
