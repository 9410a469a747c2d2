"""Reading what a `melra` command printed."""

import json

from tests.support.site import request


def printed(done, exit_code=0):
    assert done.returncode == exit_code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def error_code(done):
    """The code of a failure, which is one line on stderr and exit code 1."""
    assert done.returncode == 1, done.stdout + done.stderr
    [line] = done.stderr.splitlines()
    program, code, advice = line.split(": ", 2)
    assert program == "melra"
    assert advice.endswith(".")
    return code


def waiting(site, operation, **fields):
    """The id of a new task that awaits approval."""
    return printed(site.cli("run", stdin=request(operation, **fields)), 3)["task"]["id"]


def approved(site, operation):
    task_id = waiting(site, operation)
    printed(site.cli("approve", task_id, "--yes"))
    return task_id


def status_of(site, task_id):
    return printed(site.cli("inspect", task_id))["task"]["status"]
