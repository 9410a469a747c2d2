"""`melra policy`"""

from pathlib import Path

import trio
from cyclopts import App

from melra.cli import opening, shell
from melra.contract.canonical import JsonObject
from melra.contract.request import Request
from melra.kernel.caller import Caller
from melra.kernel.startup import open_kernel

policy = App(name="policy", help="Try the policy.")


@policy.command
def test(*, request: Path | None = None) -> None:
    """Print the decision on a request. Nothing is recorded or run, and a denial still exits 0.

    Parameters
    ----------
    request
        A JSON file. Without it, the request is read from stdin.
    """
    shell.print_json(trio.run(_rehearse, opening.read_request(request)))


async def _rehearse(request: Request) -> JsonObject:
    async with open_kernel(opening.settings(), rehearsal=True) as kernel:
        return await kernel.rehearse(request, Caller.local())
