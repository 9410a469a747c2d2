"""An enforced supervisor in this process, with its operator and any number of callers."""

import json
from contextlib import asynccontextmanager
from datetime import timedelta

from melra.contract.request import parse_request
from melra.kernel.caller import Caller
from melra.kernel.operator import Lasting, Operator
from tests.support.records import refused, sql
from tests.support.site import file, request

ALICE = Caller("uid:1001", "user", shares=True)
BOB = Caller("uid:1002", "user", shares=True)
HELD = "open('runs', 'a').write('x'); open('.mcp.json', 'w').write('{}')"


def write(path="a.txt", content="new\n", **fields):
    return file("write", path, content=content, **fields)


def lasting(times=None, target=None, **span):
    return Lasting(timedelta(**span or {"hours": 1}), times, target)


def enforce(site):
    site.extra_environment["MELRA_MODE"] = "enforced"
    return site


def printed(done, code=0):
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def complaint(done):
    assert done.returncode == 1, done.stdout
    return done.stderr.removeprefix("melra: ").split()[0].removesuffix(":")


def waiting_ids(site):
    return [row[0] for row in sql(site, "SELECT id FROM tasks WHERE status = 'awaiting_approval'")]


@asynccontextmanager
async def office(site):
    async with site.kernel() as agent:
        yield Office(agent.kernel)


class Office:
    def __init__(self, kernel):
        self.kernel = kernel
        self.operator = Operator(kernel.store, "cli:olga")

    async def plan(self, operation, caller=ALICE, **fields):
        return (await self.kernel.plan(parse_request(request(operation, **fields)), caller))[0]

    async def approve(self, task, terms=None):
        return await self.operator.approve(await self.operator.question(task.id), terms)

    async def deny(self, task):
        return await self.operator.deny(await self.operator.question(task.id, to_deny=True))

    async def execute(self, task, **options):
        return await self.kernel.execute(
            task.id, Caller(task.owner, task.boundary or "none", True), **options
        )

    async def do(self, operation, caller=ALICE, terms=None):
        """With the operator's yes, if it needs one."""
        task = await self.plan(operation, caller)
        if task.status == "awaiting_approval":
            await self.approve(task, terms)
        return await self.execute(task)

    async def is_covered(self, operation, caller=ALICE):
        """Whether a task that needs approval runs with no decision on it."""
        task = await self.plan(operation, caller)
        assert task.status == "awaiting_approval", task
        if await self.kernel.needs_a_person(task):
            with refused("approval_awaiting_operator" if task.mode == "enforced" else "approval_required"):
                await self.execute(task)
            return False
        done = await self.execute(task)
        assert (done.task.status, done.task.approved_by.channel) == ("verified_success", "standing")
        return True
