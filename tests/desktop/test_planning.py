"""What is decided before any desktop starts."""

import json
import sys

import pytest

from melra.effects import extras
from melra.effects.desktop import host
from melra.policy.model import Policy
from tests.approvals.helpers import lasting, office
from tests.lanes.team import API, Team
from tests.support.commands import printed
from tests.support.desktops import at, computer, on, program
from tests.support.site import command, request

CLICK = at("click", 5, 5)


async def reason(agent, operation):
    return (await agent.plan(operation))["policyDecision"]["reason"]


async def test_a_request_that_cannot_be_meant_is_refused_at_plan_time(site):
    site.use_preset("coding")
    async with site.kernel() as agent:
        for operation, code in (
            (computer("click"), "computer_target_invalid"),
            (computer("click", x=0), "computer_target_invalid"),
            (on("click"), "computer_target_invalid"),
            (on("click", "-", " "), "computer_target_invalid"),
            (on("click", "button", x=0, y=0), "computer_target_invalid"),
            (computer("click", x=200, y=100), "computer_coordinates_out_of_range"),
            (at("drag", 1, 1, toX=5), "computer_field_missing:toY"),
            (computer("type"), "computer_field_missing:text"),
            (computer("type", text="a", x=0, y=0), "computer_field_unused:x"),
            (computer("type", text="a\x03"), "computer_text_invalid"),
            (on("key", "button", key="ENTER"), "computer_field_unused:target"),
            (command("ls", desktop=True), "terminal_field_unused:desktop"),
            (computer("click", x=0, y=1), "private_desktop"),
        ):
            assert await reason(agent, operation) == code, operation


@pytest.mark.parametrize(
    ("preset", "private", "real"),
    [("careful", "confirm", "confirm"), ("coding", "allow", "confirm"), ("ci", "allow", "deny")],
)
async def test_each_preset_lets_an_agent_look_and_decides_on_input(site, display, preset, private, real):
    async with site.kernel() as agent:
        for keys, expected in (({}, private), ({"unsafeRealDisplay": display.name}, real)):
            site.use_preset(preset, **keys)
            outcomes = [
                (await agent.plan(each))["policyDecision"]["outcome"]
                for each in (computer("capabilities"), computer("inspect"), computer("screenshot"), CLICK)
            ]
            assert outcomes == ["allow", "allow", "allow", expected]


async def test_a_standing_approval_for_the_private_desktop_does_not_cover_a_real_one(site, display):
    site.extra_environment["XAUTHORITY"] = display.environment["XAUTHORITY"]
    async with office(site) as here:
        await here.do(CLICK, terms=lasting(target="*"))
        assert await here.is_covered(at("click", 9, 9))
        display.give_to(site, "careful")
        assert not await here.is_covered(CLICK)
        await here.do(CLICK, terms=lasting(target="*"))
        assert await here.is_covered(at("click", 9, 9))


async def test_without_the_extra_or_its_programs_the_refusal_has_the_install_command(site, monkeypatch):
    site.use_preset("coding")
    async with site.kernel() as agent:
        found = (await agent.ok(computer("capabilities")))["output"]
        assert all(found[name] for name in ("available", "screenshot", "input", "accessibility", "ocr"))
        monkeypatch.setattr(host, "FOLDERS", ("/usr/libexec",))
        monkeypatch.setattr(extras, "find_spec", lambda _: None)
        found = (await agent.ok(computer("capabilities")))["output"]
        assert (found["available"], found["adapter"], found["input"]) == (False, "none", False)
        for operation, capability in ((CLICK, "click"), (program("form.py"), "jobs")):
            task = await agent.plan(operation)
            assert task["policyDecision"]["reason"] == f"computer_{capability}_unavailable"
            assert "[desktop]" in task["advice"]["fix"]
            assert "apt install xvfb dbus-daemon" in task["advice"]["fix"]


def test_other_systems_and_backends_have_no_desktop(monkeypatch):
    def why(**sandbox):
        return host.why_unavailable(Policy.model_validate({"sandbox": sandbox}), {}, "click")

    assert why() is None
    assert "`none`" in why(backend="none").cause
    assert "`container`" in why(backend="container", container={"image": "x"}).cause
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "darwin" in why().cause


async def test_a_lane_has_no_desktop(site):
    team = Team(site)
    for lane, refused in ((API, True), (None, False)):
        async with team.agent(lane) as agent:
            for operation in (CLICK, program("form.py")):
                assert (await reason(agent, operation) == "lane_operation_refused:computer") == refused


def test_doctor_warns_of_a_real_display(site, display):
    def check():
        checks = json.loads(site.cli("doctor", "--json").stdout)["checks"]
        return next(each["status"] for each in checks if each["name"] == "desktop")

    assert check() == "pass"
    display.give_to(site)
    assert check() == "warn"


def test_input_to_the_private_desktop_is_explained(site):
    site.use_preset("coding")
    found = printed(site.cli("policy", "explain", "--request", "-", stdin=request(CLICK)))
    assert (found["decision"]["reason"], found["rule"]["key"]) == ("private_desktop", "mutations")
    assert "private desktop" in found["because"]
