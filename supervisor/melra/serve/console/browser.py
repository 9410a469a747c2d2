"""Open the console in the operator's browser."""

import logging
import shlex
import shutil
import subprocess
from contextlib import suppress

from melra.kernel.settings import Settings
from melra.sandbox.reach import leads_through
from melra.store.membership import without_password

_log = logging.getLogger(__name__)

_OPENERS = ("wslview", "xdg-open")


def open_browser(link: str, settings: Settings) -> None:
    """It runs outside any sandbox, so it is never the workspace's program, and it gets no secret."""
    path = settings.path_outside_workspace
    secrets = {credential.source.env for credential in settings.policy.credentials.values()}
    environment = {
        name: value
        for name, value in without_password(settings.environment).items()
        if not name.startswith("MELRA_") and name not in (*secrets, "NOTIFY_SOCKET")
    }
    # Taken out, or `xdg-open` would fall back on a program that was refused here.
    for command in (*environment.pop("BROWSER", "").split(":"), *_OPENERS):
        with suppress(ValueError, OSError):
            name, *arguments = shlex.split(command)
            program = shutil.which(name, path=path)
            if program is None or not program.startswith("/") or leads_through(program, settings.workspace):
                continue
            filled = [each.replace("%s", link) for each in arguments]
            subprocess.Popen(
                [program, *filled, *[link] * (filled == arguments)],
                cwd="/",
                env=environment | {"PATH": path},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                # So that Ctrl-C ends the supervisor, and not the browser.
                start_new_session=True,
            )
            return
    _log.warning("warning: no browser was found. Open the console's link yourself, or set BROWSER.")
