"""Verifiers that are installed as entry points."""

import sys

import pytest
import trio

from melra.kernel import custom
from tests.support.records import files, refused, tasks
from tests.support.site import file

WRITE = file("write", "a", content="x")
MODULE = """
import sys, threading
released = threading.Event()
def equal(params, result): return result.pop(params["field"]) == params["value"]
def raises(params, result): raise RuntimeError("a secret")
def exits(params, result): sys.exit(1)
def vague(params, result): return "yes"
def stuck(params, result): return released.wait()
"""


@pytest.fixture(autouse=True)
def installed(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("packages")
    (folder / "own_verifiers.py").write_text(MODULE)
    record = folder / "own_verifiers-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: own-verifiers\nVersion: 1\n")
    names = ("equal", "raises", "exits", "vague", "stuck", "unloadable")
    entries = "".join(f"{name} = own_verifiers:{name}\n" for name in names)
    (record / "entry_points.txt").write_text(f"[melra.verifiers]\n{entries}")
    monkeypatch.syspath_prepend(folder)
    custom.installed.cache_clear()
    yield
    custom.installed.cache_clear()
    if module := sys.modules.pop("own_verifiers", None):
        module.released.set()


def by(verifier, **params):
    return [{"type": "custom", "verifier": verifier, "params": params}]


def item(done):
    return done["receipt"]["evidence"][0]


@pytest.mark.parametrize(("value", "status"), [("x", "verified_success"), ("y", "partial")])
async def test_a_verifier_decides_from_its_params_and_a_copy_of_the_result(site, value, status):
    site.put("a", "x")
    async with site.kernel() as agent:
        done = await agent.do(file("read", "a"), requiredEvidence=by("equal", field="content", value=value))
    assert (done["task"]["status"], done["output"]["content"]) == (status, "x")
    assert (item(done)["type"], item(done)["strength"]) == ("custom:equal", "execution")
    assert (item(done)["passed"], item(done).get("inconclusive")) == (value == "x", None)


@pytest.mark.parametrize("verifier", ["raises", "exits", "vague", "stuck", "unloadable"])
async def test_a_verifier_that_gives_no_verdict_is_inconclusive(site, monkeypatch, verifier):
    if verifier == "stuck":
        monkeypatch.setattr(custom, "SECONDS", 0.01)
    async with site.kernel() as agent:
        done = await agent.do(WRITE, requiredEvidence=by(verifier))
        await agent.ok(file("read", "a"))
    assert (done["task"]["status"], item(done)["passed"], item(done)["inconclusive"]) == (
        "partial",
        False,
        True,
    )
    assert "a secret" not in str(done)


async def test_a_stuck_verifier_keeps_no_thread_that_other_work_needs(site, monkeypatch):
    monkeypatch.setattr(custom, "SECONDS", 0.01)
    async with site.kernel() as agent:
        assert item(await agent.do(WRITE, requiredEvidence=by("stuck")))["inconclusive"]
    assert trio.to_thread.current_default_thread_limiter().borrowed_tokens == 0


@pytest.mark.parametrize("field", ["requiredEvidence", "reconciliation"])
async def test_a_missing_verifier_is_refused_before_anything_is_planned(site, field):
    async with site.kernel() as agent:
        with refused("evidence_verifier_unavailable:absent"):
            await agent.plan(WRITE, **{field: by("absent")})
        assert (tasks(site), files(site)) == ([], {})
        assert (await agent.plan(WRITE, **{field: by("equal")}))["status"] == "awaiting_approval"
