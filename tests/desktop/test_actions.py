"""The actions, on a real GTK program in a job."""

import base64
import json
import zlib

from tests.support.desktops import (
    at,
    computer,
    evidence,
    furnish,
    on,
    opened,
    place_of,
    points_in,
    program,
    showing,
    submitted,
    with_form,
)
from tests.support.site import call, request

SECRET = "swordfish-Ω9"


async def test_a_gtk_form_is_filled_in_and_submitted_by_role_and_name_and_verified_from_the_tree(site):
    async with with_form(site) as (agent, form):
        early = await agent.do(computer("inspect", timeoutMs=100), **showing("Welcome"))
        assert (early["task"]["status"], evidence(early)) == ("partial", {"page_contains": (False, "state")})

        await agent.ok(on("type", "textbox", "Name", text="to be replaced"))
        typed = await agent.ok(on("type", name="name", text="Größe É"))
        assert evidence(typed)["text_typed"] == (True, "state")
        await agent.ok(on("click", "check box", "I agree"))
        done = await agent.ok(on("click", "button", "Submit"), **showing("Welcome, Größe É"))

        assert await submitted(form) == ["Größe É", "", True]
        assert evidence(done) == {"page_contains": (True, "state")}
        assert done["output"]["target"] == {"role": "button", "name": "Submit", "source": "accessibility"}
        assert done["receipt"]["footprint"]["display"] == "private"
        assert done["receipt"]["sandbox"]["profile"] == "desktop"
        seen = await agent.ok(computer("inspect"))
        assert 'textbox "Name:" = "Größe É"' in seen["output"]["text"]
        assert 'checkbox "I agree" [checked]' in seen["output"]["text"]
        assert "Row 0" in seen["output"]["text"]
        assert "Row 7" not in seen["output"]["text"]
        assert "Welcome" not in json.dumps(seen["receipt"])


async def test_a_password_is_in_no_result_and_no_receipt(site):
    async with with_form(site) as (agent, form):
        results = [
            await agent.ok(on("type", "password", "Password", text=SECRET)),
            await agent.ok(on("type", "textbox", "Name", text="in the open")),
            await agent.ok(computer("inspect")),
            await agent.do(computer("inspect", timeoutMs=100), **showing("swordf")),
        ]
        await agent.ok(computer("key", key="ENTER"))
        assert await submitted(form) == ["in the open", SECRET, False]
    assert "in the open" in json.dumps(results)
    assert 'password "Password" @' in results[2]["output"]["text"]
    assert results[3]["task"]["status"] == "partial"
    assert "swordfish" not in json.dumps(results) + site.cli("export", "--all").stdout
    assert not [path for path in site.home.rglob("*") if path.is_file() and b"swordfish" in path.read_bytes()]


async def test_a_target_that_is_unclear_missing_or_disabled_is_refused_and_nothing_is_clicked(site):
    async with with_form(site) as (agent, form):
        await place_of(agent, "button", "Submit")
        refusals = {
            "ambiguous": on("click", "button", "Remove"),
            "not_found": on("click", "button", "Submitt", timeoutMs=100),
            "disabled": on("click", "button", "Locked", timeoutMs=100),
            "off_screen": on("click", "cell", "Row 7", timeoutMs=100),
            "not_editable": on("type", "button", "Submit", text=" "),
        }
        tasks = {why: (await agent.do(operation))["task"] for why, operation in refusals.items()}
        for why, task in tasks.items():
            assert (task["status"], task["error"]) == ("failed", f"computer_target_{why}")
        assert 'Nearest: button "Submit"' in tasks["not_found"]["advice"]["cause"]
        assert (await agent.do(at("click", 1280, 5)))["task"]["error"] == "computer_coordinates_out_of_range"

        _, second = points_in(tasks["ambiguous"]["advice"]["cause"])
        await agent.ok(at("click", *second))
        assert await form.says("removed 2") == "removed 2\n"


async def test_the_pointer_moves_drags_scrolls_and_chooses_from_a_menu_and_a_dialog(site):
    async with with_form(site) as (agent, form):
        x, y = await place_of(agent, "drawing area", "Pad")
        await agent.ok(computer("move", x=x / 1279, y=y / 799))
        await form.says(f"enter-notify {x},{y}\n")
        await agent.ok(computer("scroll", deltaY=150))
        await agent.ok(on("scroll", name="Pad", deltaY=-1))
        await agent.ok(on("drag", name="Pad", toX=x + 90, toY=y + 9, coordinateSpace="pixel"))
        said = await form.says(f"button-release {x + 90},{y + 9}\n")
        events = [line.split()[0] for line in said.splitlines() if "enter" not in line]
        assert events == ["down", "down", "up", "button-press", "button-release"]
        await agent.ok(on("click", "menu", "File"))
        await agent.ok(on("click", "menu item", "Export"))
        await agent.ok(on("click", "button", "Yes"), **showing("Confirmed"))


async def test_a_target_beside_an_open_menu_or_behind_a_modal_dialog_is_refused(site):
    async def refusal(operation):
        task = (await agent.do(operation | {"timeoutMs": 100}))["task"]
        assert (task["status"], task.get("error")) == ("failed", "computer_target_covered")
        return task["advice"]["cause"]

    greet, fill = on("click", "button", "Greet Sign up"), on("type", "textbox", "Name", text="Ada")
    async with with_form(site) as (agent, _):
        await agent.ok(on("click", "menu", "File"))
        await agent.ok(on("move", "menu item", "Export"))
        assert "A menu is open" in await refusal(greet)
        await agent.ok(on("click", "menu item", "Export"), **showing("Sure?"))
        assert "waits for an answer" in await refusal(greet)
        assert "waits for an answer" in await refusal(fill)
        await agent.ok(on("click", "button", "No"), **showing("Declined"))
        assert "Ada" not in (await agent.ok(on("inspect", "textbox", "Name")))["output"]["text"]
        await agent.ok(fill)
        await agent.ok(greet, **showing("Good morning"))


async def test_combo_boxes_in_a_modal_dialog_go_by_their_labels_and_a_label_of_two_lines_is_found(site):
    furnish(site)
    async with site.kernel() as agent:
        await opened(agent, "choices.py")
        await agent.ok(on("click", "combobox", "Size"))
        await agent.ok(on("click", "menu item", "Large"), **showing("Chosen:\nLarge"))
        typed = await agent.ok(on("type", "combobox", "Town", text="Köln"))
        assert evidence(typed)["text_typed"] == (True, "state")
        text = (await agent.ok(computer("inspect")))["output"]["text"]
    assert 'combobox "Size" = "Large"' in text
    assert 'textbox = "Köln"' in text
    assert 'checkbox "Extras" [indeterminate]' in text


async def test_a_target_on_a_desktop_with_no_job_is_refused_with_the_way_to_start_one(site):
    furnish(site)
    async with site.kernel() as agent:
        task = (await agent.do(on("click", "button", "Submit", timeoutMs=100)))["task"]
    assert task["error"] == "computer_target_not_found"
    assert "`desktop: true`" in task["advice"]["fix"]


async def test_a_click_reaches_its_own_window_though_another_lay_over_it(site):
    async with with_form(site) as (agent, lower):
        upper = await opened(agent, argument="Other")
        place = await place_of(agent, "button", "Greet Sign up")
        await agent.ok(at("click", *place))
        await upper.says("greeted")
        await agent.ok(on("click", "button", "Greet Sign up"))
        await lower.says("greeted")


async def test_text_that_the_field_changed_or_that_cannot_be_read_back_is_not_verified(site):
    async with with_form(site) as (agent, form):
        await agent.ok(on("type", "textbox", "Short", text="abc"))
        cut = await agent.do(on("type", "textbox", "Short", text="abcd", timeoutMs=100))
        assert (cut["task"]["status"], evidence(cut)["text_typed"]) == ("partial", (False, "state"))

        unread = await agent.do(on("type", "textbox", "Name", text="Ada\r\n"))
        assert unread["task"]["status"] == "partial"
        assert unread["receipt"]["evidence"][-1]["inconclusive"]
        assert (await submitted(form))[0] == "Ada"
        await agent.ok(on("type", "textbox", "Name", text="Grace\n"), **showing("Welcome, Grace"))


async def test_keys_go_in_at_the_caret_however_many_the_layout_lacks(site):
    foreign = "".join(map(chr, range(0x410, 0x450))) + "\n\t日本語 🙂"
    async with with_form(site) as (agent, _):
        await agent.ok(on("type", "textbox", "Notes", text="<>"))
        await agent.ok(computer("key", key="LEFT"))
        await agent.ok(computer("type", text=foreign), **showing(f"<{foreign}>"))
        await agent.ok(on("type", "textbox", "Notes", text="long\n" * 20_000))


async def test_text_that_no_program_describes_is_found_in_the_pixels_with_a_confidence(site):
    async with with_form(site, env={"NO_AT_BRIDGE": "1"}) as (agent, form):
        done = await agent.ok(on("click", name="Greet Sign up"), **showing("Good morning"))
        await form.says("greeted")
        assert done["receipt"]["evidence"][0]["source"] == "ocr"
        assert done["output"]["target"]["source"] == "ocr"
        assert 0.6 <= done["output"]["target"]["confidence"] <= 1
        assert (await agent.do(on("click", name="Remove")))["task"]["error"] == "computer_target_ambiguous"
        for target in (("button", "Submit"), (None, "Greet")):
            refused = await agent.do(on("click", *target, timeoutMs=100))
            assert refused["task"]["error"] == "computer_target_not_found"
        seen = (await agent.ok(computer("inspect")))["output"]
        assert seen["source"] == "ocr"
        assert 'ocr "Submit" [confidence 0.' in seen["text"]


async def test_a_screenshot_reaches_an_mcp_client_as_an_image(site):
    furnish(site)
    async with site.mcp() as client:

        async def execute(operation):
            task = await call(client, "melra_plan", **request(operation))
            return await client.call_tool("melra_execute", {"taskId": task["id"]})

        await execute(program("form.py", "Sign up"))
        await execute(on("inspect", "button", "Submit"))
        whole, part = [await execute(each) for each in (computer("screenshot"), on("screenshot", "window"))]
    sizes = [json.loads(each.content[0].text)["output"]["width"] for each in (whole, part)]
    assert sizes == [1280, 400]
    png = base64.b64decode(whole.content[-1].data)
    rows = zlib.decompress(png[png.index(b"IDAT") + 4 : -16])
    assert len(rows) == 800 * (1 + 3 * 1280)
    assert rows[-3:] == b"\0\0\0"
