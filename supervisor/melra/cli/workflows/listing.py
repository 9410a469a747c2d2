"""`melra workflow list`"""

import os
from pathlib import Path
from typing import get_args

from melra.cli import shell
from melra.cli.tasks import check_filters, print_latest
from melra.contract.workflow_run import RunStatus
from melra.store.home import find_home
from melra.store.overview import open_overview
from melra.store.run_overview import RunOverview


def list_runs(*, limit: int = 20, status: str | None = None, workspace: Path | None = None) -> None:
    """List the latest runs, newest first.

    Parameters
    ----------
    limit
        How many, up to 500.
    status
        Only those with this status, such as awaiting_input.
    workspace
        Only those of this workspace; `.` is the current folder.
    """
    check_filters(limit, status, get_args(RunStatus))
    with open_overview(find_home(os.environ), os.environ) as overview:
        found = RunOverview(overview).latest(
            limit, status, os.path.realpath(workspace) if workspace else None
        )
    if not shell.for_a_person():
        shell.print_json({"workflows": found})
    elif not found:
        print("No runs.")
    else:
        print_latest(
            found,
            "RUN",
            ["WORKFLOW"],
            lambda run: [f"{run['definitionId']}, version {run['definitionVersion']}"],
        )
