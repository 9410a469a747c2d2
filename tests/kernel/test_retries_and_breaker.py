import pytest

from melra.contract.effect import Effect
from melra.kernel.breaker import Breaker
from melra.policy.model import CircuitBreaker
from melra.sandbox.channel import Channel
from tests.support.records import ending, files, refused
from tests.support.site import command, file, python

READ = file("read", "a")


@pytest.fixture
def break_executors(monkeypatch):
    """Sends the first few orders of a kind in a form that the real executor dies of."""

    def install(kind, times):
        send, orders = Channel.send, []

        async def spoilt(self, message, blob=b""):
            if message["type"] == kind:
                orders.append(message)
                if len(orders) <= times:
                    message = {"type": "no such order"}
            await send(self, message, blob)

        monkeypatch.setattr(Channel, "send", spoilt)
        return orders

    return install


@pytest.mark.parametrize(
    ("faults", "budget", "attempts", "ended"),
    [
        (0, {}, 1, ("verified_success", None)),
        (2, {}, 3, ("verified_success", None)),
        (3, {}, 3, ("failed", "executor_lost")),
        (1, {"maxRetries": 0}, 1, ("failed", "executor_lost")),
    ],
)
async def test_a_read_is_retried_within_its_budget(site, break_executors, faults, budget, attempts, ended):
    site.put("a")
    orders = break_executors("read", faults)
    async with site.kernel() as agent:
        done = await agent.do(READ, budget=budget)
    assert (ending(done), done["task"]["attempts"], len(orders)) == (ended, attempts, attempts)
    execution = None if ended[1] else {"attempts": attempts, "retried": attempts > 1}
    assert done.get("output", {}).get("execution") == execution


async def test_a_mutation_is_never_retried(site, break_executors):
    orders = break_executors("write", 1)
    async with site.kernel() as agent:
        done = await agent.do(file("write", "a", content="x"), budget={"maxRetries": 10})
    assert (ending(done), len(orders), files(site)) == (("failed", "executor_lost"), 1, {})


async def test_a_refusal_is_not_retried(site):
    async with site.kernel() as agent:
        done = await agent.do(READ)
    assert (done["task"]["status"], done["task"]["attempts"]) == ("failed", 1)


async def test_a_verifier_that_cannot_look_verifies_nothing(site, break_executors):
    break_executors("observe", 100)
    async with site.kernel() as agent:
        done = await agent.do(file("write", "a", content="x"))
    assert ending(done) == ("partial", None)
    assert {(item["passed"], item["inconclusive"]) for item in done["receipt"]["evidence"]} == {(False, True)}


@pytest.mark.parametrize(
    ("breaker", "failures", "opens"),
    [({}, 2, False), ({}, 3, True), ({"threshold": 1}, 1, True), ({"threshold": 0}, 5, False)],
)
async def test_failures_in_a_row_open_the_circuit_for_that_target(site, breaker, failures, opens):
    site.set_policy(circuitBreaker=breaker)
    (site.workspace / "a").mkdir()
    async with site.kernel() as agent:
        for _ in range(failures):
            assert ending(await agent.do(READ))[1] == "file_read_requires_regular_file"
        (site.workspace / "a").rmdir()
        site.put("a")
        site.put("b")
        expected = ("failed", "circuit_open:a") if opens else ("verified_success", None)
        assert ending(await agent.do(READ)) == expected
        await agent.ok(file("read", "b"))


async def test_making_the_missing_file_closes_the_circuit(site):
    site.set_policy(circuitBreaker={"threshold": 1})
    async with site.kernel() as agent:
        await agent.do(READ)
        assert ending(await agent.do(READ)) == ("failed", "circuit_open:a")
        site.put("a")
        await agent.ok(READ)


@pytest.mark.parametrize(
    "red",
    [python("exit(1)"), python("import os; os.abort()"), python("while True: pass", timeoutMs=100)],
    ids=["exit code", "signal", "timeout"],
)
async def test_how_a_program_ends_does_not_count(site, red):
    site.set_policy(circuitBreaker={"threshold": 1})
    async with site.kernel() as agent:
        assert ending(await agent.do(red))[0] == "failed"
        await agent.ok(python("pass"))


async def test_a_failure_to_run_counts(site, break_executors):
    site.set_policy(circuitBreaker={"threshold": 1})
    break_executors("run", 1)
    async with site.kernel() as agent:
        assert ending(await agent.do(command("echo")))[0] == "failed"
        assert ending(await agent.do(command("echo"))) == ("failed", "circuit_open:command:echo")


def test_after_the_cooldown_one_try_is_let_through():
    effect, seconds = Effect(capability="file.read", effect="read", risk="low", target="a"), 0
    breaker = Breaker(CircuitBreaker(threshold=2), lambda: seconds)
    breaker.failed(effect)
    breaker.failed(effect)
    seconds = 59
    with refused("circuit_open:a"):
        breaker.require_closed(effect)
    seconds = 60
    breaker.require_closed(effect)
    breaker.failed(effect)
    with refused("circuit_open:a"):
        breaker.require_closed(effect)
    breaker.ran(effect)
    breaker.failed(effect)
    breaker.require_closed(effect)
