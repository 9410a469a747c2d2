"""The user's real display, which here is an Xvfb that the test has started."""

import json
import sys
from pathlib import Path

import pytest

from melra.kernel.describing import describe
from melra.kernel.operator import Operator
from tests.support.desktops import at, computer, evidence, on, place_of, program, showing
from tests.support.jobs import until

TEXT = "Größe É yz @"
# xdotool would go to the first layout for it.
PRESS_KEY = """
import sys
from ctypes import CDLL, c_void_p
x11, xtest = CDLL("libX11.so.6"), CDLL("libXtst.so.6")
x11.XOpenDisplay.restype = c_void_p
display = c_void_p(x11.XOpenDisplay(None))
for is_down in (1, 0):
    xtest.XTestFakeKeyEvent(display, int(sys.argv[1]), is_down, 0)
x11.XSync(display, 0)
"""


async def test_it_is_untouched_until_the_operator_names_it_and_then_every_record_shows_it(site, display):
    form = display.open()
    site.use_preset("coding")
    site.extra_environment |= display.environment
    async with site.kernel() as agent:
        seen = (await agent.ok(computer("inspect")))["output"]
        assert (seen["text"], seen["screen"]["width"]) == ("", 1280)

        display.give_to(site)
        assert (await agent.plan(computer("screenshot")))["status"] == "planned"
        task = await agent.plan(on("click", "button", "Greet Sign up"))
        assert task["policyDecision"]["reason"] == "changes_cannot_be_undone"
        question = await Operator(agent.kernel.store, "cli:olga").question(task["id"])
        assert f"YOUR REAL DISPLAY {display.name}" in describe(question, 200)
        done = await agent.execute(task)
        assert (done["task"]["status"], form.stdout.readline()) == ("verified_success", "greeted\n")
        assert done["receipt"]["footprint"]["display"] == display.name
        assert (done["receipt"]["undoable"], done["receipt"].get("changes")) == (False, None)
        assert "footprint" in done["receipt"]["sandbox"]["unenforced"]
        job = await agent.plan(program("form.py"))
        assert job["policyDecision"]["reason"] == "computer_jobs_unavailable"

        site.use_preset("coding")
        meant_for_its_own = await agent.plan(at("click", 5, 5))
        display.give_to(site)
        assert (await agent.execute(meant_for_its_own))["task"]["policyDecision"][
            "reason"
        ] == "footprint_changed"


@pytest.mark.parametrize("layout", ["de", "us,ru"])
async def test_typed_text_is_exact_under_any_layout_and_the_keyboard_is_left_as_it_was(site, display, layout):
    def state():
        return display.run("xkbcomp", display.name, "-").partition("xkb_symbols")[2]

    def press_y_as_a_person_would():
        display.run(sys.executable, "-c", PRESS_KEY, "29")

    form = display.open()
    display.give_to(site)
    async with site.kernel() as agent:
        await agent.ok(on("click", "textbox", "Name"))
        display.run("setxkbmap", "-layout", layout, "-option", "grp:menu_toggle")
        # Caps Lock, and the key that goes to the second layout.
        display.run("xdotool", "key", "Caps_Lock")
        display.run(sys.executable, "-c", PRESS_KEY, "135")
        before = state()
        done = await agent.ok(computer("type", text=TEXT))
        assert evidence(done)["text_typed"] == (True, "state")
        assert state() == before
        press_y_as_a_person_would()
        await agent.ok(computer("key", key="ENTER"))
    typed = json.loads(form.stdout.readline().removeprefix("submitted "))[0]
    assert typed == TEXT + {"de": "Z", "us,ru": "Н"}[layout]


async def test_under_a_window_manager_gtk_3_and_4_are_driven_on_a_dense_screen(site, display, tmp_path):
    (tmp_path / "jwmrc").write_text(
        "<JWM><FocusModel>click</FocusModel><StartupCommand>touch ~/up</StartupCommand></JWM>"
    )
    display.start("jwm", "-f", tmp_path / "jwmrc")
    await until((Path(display.environment["HOME"]) / "up").exists)
    display.environment["GDK_SCALE"] = "2"
    display.open("form4.py", "Travel")
    form = display.open()
    display.give_to(site)
    async with site.kernel() as agent:
        await place_of(agent, "button", "Go")
        await agent.ok(on("type", "textbox", "Name", text="Ada\n"), **showing("Welcome, Ada"))
        await agent.ok(on("type", "textbox", "Town", text="Köln"))
        await agent.ok(on("click", "button", "Go"), **showing("Off to Köln"))
        await agent.ok(on("click", "checkbox"))
        await agent.ok(on("click", "button", "Submit"))
        assert [form.stdout.readline() for _ in range(2)][1] == 'submitted ["Ada", "", true]\n'
        text = (await agent.ok(on("inspect", "window", "Travel")))["output"]["text"]
    assert "password" in text
    assert "swordfish" not in text


async def test_capabilities_say_what_this_display_can_do_and_why_it_cannot(site, display, monkeypatch):
    async def told(*, unsafe_local=False, **environment):
        monkeypatch.setattr(site, "extra_environment", site.extra_environment | environment)
        async with site.kernel(unsafe_local=unsafe_local) as agent:
            found = (await agent.ok(computer("capabilities")))["output"]
            done = await agent.do(computer("screenshot"))
        monkeypatch.undo()
        assert found["available"] == found["screenshot"] == (done["task"]["status"] == "verified_success")
        return found, " ".join(found["limitations"])

    display.give_to(site)
    found, limitations = await told()
    assert (found["available"], found["accessibility"], found["display"]) == (True, False, display.name)
    assert "no accessibility bus" in limitations
    display.open()
    assert (await told(XDG_SESSION_TYPE="wayland", DISPLAY=":65000"))[0]["accessibility"]
    assert "Wayland" in (await told(XDG_SESSION_TYPE="wayland", DISPLAY=display.name))[1]
    assert "XAUTHORITY" in (await told(XAUTHORITY=str(site.folder / "none")))[1]
    assert "Enforced mode has no real display" in (await told(MELRA_MODE="enforced"))[1]
    site.use_preset("coding", unsafeRealDisplay=":65000")
    assert "no X display :65000" in (await told())[1]
