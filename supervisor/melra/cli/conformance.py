"""`melra conformance`"""

import os
import shlex
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from melra.cli import shell, tables
from melra.cli.signals import ending_signals
from melra.contract.errors import MelraError
from melra.store.membership import without_password

if TYPE_CHECKING:
    from melra.conformance.runner import Run
    from melra.contract.canonical import JsonObject

_APPROVE = (*shell.MELRA, "--mode", "enforced", "approve", "--yes")


def conformance(
    *command: str,
    url: str | None = None,
    socket: Path | None = None,
    token: str | None = None,
    level: int = 3,
    approve_with: str | None = None,
) -> int:
    """Check a server against the contract, as a client; by default, this MELRA in a scratch folder.

    Parameters
    ----------
    command
        After `--`, a command that serves MCP on stdio.
    url
        The address of a running server.
    socket
        The Unix socket of a running server.
    token
        Its token. On loopback and on a socket, the default is MELRA_HTTP_TOKEN.
    level
        The level to reach, from 1 to 3.
    approve_with
        For an enforced server with another home: a command that approves the task whose id is appended.
    """
    if not 1 <= level <= 3:
        raise MelraError("usage", f"--level is {level}.", "Choose 1, 2 or 3.")
    if sum(map(bool, (command, url, socket))) > 1:
        raise MelraError("usage", "More than one server is named.", "Pass --url, --socket or a command.")
    if token and not (url or socket):
        raise MelraError("usage", "--token has no server to go to.", "Add --url or --socket.")
    approving = _words(approve_with) if approve_with else None

    import logging

    import trio

    from melra.conformance import targets
    from melra.conformance.approving import Operator
    from melra.conformance.runner import Run
    from melra.kernel.settings import strictest_mode

    # The SDK logs what a server sent, as it is.
    logging.disable()
    wanted_mode = strictest_mode([shell.flags.mode])
    environment = without_password(os.environ)
    if shell.flags.mode:
        environment["MELRA_MODE"] = strictest_mode([wanted_mode, environment.get("MELRA_MODE")])
    if shell.flags.unsafe_local:
        environment["MELRA_UNHINGED"] = "1"
    local_token = environment.get("MELRA_HTTP_TOKEN")
    with ExitStack() as stack:
        if url:
            target = targets.at_url(url, token, local_token)
        elif socket:
            target = targets.at_socket(socket, token or local_token)
        elif command:
            target = targets.on_stdio(command, environment)
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="melra-conformance-"))
            environment = _in_scratch(Path(folder), environment)
            target = targets.on_stdio([*shell.MELRA, "serve"], environment, "stdio:melra serve")
        if approving:
            operator = Operator(approving, environment)
        else:
            named = {**environment, "MELRA_APPROVER": environment.get("MELRA_APPROVER") or "conformance"}
            operator = Operator(_APPROVE, named, _tell if command or url or socket else None)
        outcome = trio.run(_until_a_signal, Run(target, operator, _tell, level, wanted_mode))
    if isinstance(outcome, int):
        return 128 + outcome
    _print_report(outcome)
    return 0 if outcome["level"] == level else 1


def _words(command: str) -> list[str]:
    try:
        if words := shlex.split(command):
            return words
    except ValueError:
        pass
    raise MelraError("usage", "--approve-with is blank, or has an open quote.", "Give it a whole command.")


def _tell(text: str) -> None:
    shell.tell(f"melra: {text}")


def _in_scratch(folder: Path, environment: dict[str, str]) -> dict[str, str]:
    """Of the user's settings only the mode is kept, since their policy may let a write through unasked."""
    from melra.kernel.settings import home_policy, load_settings, strictest_mode

    try:
        mode = load_settings(environment).mode
    except MelraError as error:
        # The current folder need not be fit to be a workspace.
        if "workspace" not in error.code:
            raise
        mode = strictest_mode([environment.get("MELRA_MODE"), home_policy(environment)[0].mode])
    (folder / "workspace").mkdir()
    kept = {name: value for name, value in environment.items() if not name.startswith("MELRA_")}
    return kept | {
        "MELRA_HOME": str(folder / "home"),
        "MELRA_WORKSPACE": str(folder / "workspace"),
        "MELRA_MODE": mode,
        "MELRA_UNHINGED": environment.get("MELRA_UNHINGED", ""),
    }


async def _until_a_signal(run: "Run") -> "JsonObject | int":
    """The report, or the signal. After the first there is still time to tidy up, and after a second none."""
    import trio

    received: list[int] = []
    report: JsonObject = {}
    with trio.open_signal_receiver(*ending_signals(signal.SIGINT, signal.SIGHUP)) as signals:
        async with trio.open_nursery() as nursery:

            async def listen() -> None:
                async for number in signals:
                    is_first = not received
                    received.append(number)
                    (run.interruption if is_first and run.is_connected else nursery.cancel_scope).cancel()

            nursery.start_soon(listen)
            report = await run.report()
            nursery.cancel_scope.cancel()
    return received[0] if received else report


def _print_report(report: "JsonObject") -> None:
    if not shell.for_a_person():
        shell.print_json(report)
        return
    for check in report["checks"]:
        print(f"{tables.tinted('pass' if check['passed'] else 'fail')}  L{check['level']}  {check['name']}")
        if not check["passed"]:
            print(f"          {shell.visible(check['detail'], keep='')}")
    print()
    tables.print_fields(
        [
            ("Server", f"{report['target']}, in {report['mode']} mode"),
            ("Result", f"{report['claim']}: {report['passed']} of {report['of']} checks passed"),
            ("Not proven", report["notProven"]),
        ]
    )
