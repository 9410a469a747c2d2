"""The pages, in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.chromium import PHONE
from tests.console.pages import go, overflow, routes_of
from tests.support.listening import until

# The least contrast of any text with what is behind it, as WCAG measures it, and that text.
LEAST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((each) => each / 255)
      .map((each) => (each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (box) => (box ? [...behind(box.parentElement), getComputedStyle(box).backgroundColor] : []);
  const hasText = (box) => [...box.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.querySelectorAll("#app *")].filter(hasText).map((box) => {
    const ratio = luminance([getComputedStyle(box).color]) / luminance(behind(box));
    return [Math.max(ratio, 1 / ratio), box.textContent];
  }).sort((one, other) => one[0] - other[0])[0];
}"""
UNNAMED = """() => [...document.querySelectorAll("a, button, input, select, summary")]
  .filter((each) => !(each.ariaLabel || each.labels?.length || each.textContent.trim())).length"""
PROVOKE = {
    "require-trusted-types-for": "document.body.innerHTML = '<b>'",
    "trusted-types": "trustedTypes.createPolicy('default', {})",
    "style-src-attr": "document.body.setAttribute('style', 'color: red')",
    "img-src": "new Image().src = 'data:image/gif;base64,R0lGODlhAQABAAAAACw='",
}


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def test_the_overview_says_what_waits_and_the_command_that_decides_it(day, visit):
    page = visit(day, permissions=["clipboard-read", "clipboard-write"])
    expect(page.locator(".tile strong")).to_have_text(["13", "3", "1", "2"])
    approve = [f"melra approve {day.ids[name][:8]}" for name in ("refund", "hook")]
    answer = f"melra workflow answer {day.ids['release'][:8]} channel VALUE"
    expect(section(page, "Needs you").locator(".command")).to_have_text([*approve, answer])
    page.get_by_role("button", name=f"Copy {approve[0]}").click()
    expect(page.locator("#spoken")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == approve[0]


def test_a_task_shows_its_decision_footprint_diff_evidence_and_signature(day, visit):
    page = visit(day, f"tasks/{day.ids['fix']}")
    expect(page.locator("h1")).to_have_text("Take the discount off before tax")
    expect(section(page, "Decision")).to_contain_text("undoable_change")
    expect(section(page, "Footprint")).to_contain_text("May changeshop/pricing.py")
    expect(section(page, "Evidence").locator(".strength")).to_have_text(["State", "State"])
    expect(section(page, "Receipt")).to_contain_text("Signature verified")
    added = page.locator(".line[data-sign='+']")
    expect(added.first).to_have_text("+from decimal import ROUND_HALF_UP, Decimal")
    expect(added.last.locator(".numbers")).to_have_attribute("data-new", "12")

    expect(section(page, "Evidence")).to_contain_text("1 changed path is as recorded")

    go(page, f"tasks/{day.ids['red']}")
    expect(section(page, "Output")).to_contain_text("It went to the agent and was not kept")
    go(page, f"tasks/{day.ids['hook']}")
    expect(section(page, "Held changes")).to_contain_text(".githooks/pre-commitProtected")
    go(page, f"tasks/{day.ids['secret']}")
    expect(section(page, "Record of the denial")).to_contain_text("Signature verified")
    go(page, "tasks/00000000")
    expect(page.locator(".empty")).to_contain_text("task_not_found")


def test_search_and_filters_live_in_the_address(day, visit):
    page = visit(day, "tasks")
    titles = page.locator(".row-title")
    page.get_by_role("searchbox").press_sequentially("unitt")
    expect(titles).to_have_count(4)
    page.get_by_role("link", name="Failed").click()
    expect(titles).to_have_text(["Confirm that the new test fails"])
    page.get_by_label("Kind of effect").select_option("file")
    expect(page.locator(".empty")).to_contain_text("No task matches")
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("unitt")
    expect(page.get_by_label("Kind of effect")).to_have_value("file")
    page.get_by_role("link", name="Clear the filters").click()
    expect(titles).to_have_count(18)
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.get_by_label("Kind of effect")).to_have_value("")


def test_the_review_takes_any_span_and_a_path(day, visit):
    page = visit(day, "changes")
    page.get_by_role("searchbox").fill("refunds")
    expect(page.locator(".file")).to_have_count(1)
    expect(page.locator(".file")).to_contain_text("Moved from NOTES.md")
    page.get_by_role("link", name="Custom").click()
    page.get_by_label("To", exact=True).fill("2020-01-01T00:00")
    expect(page.locator(".empty")).to_contain_text("No file was changed")
    go(page, "changes?since=soon")
    expect(page.locator(".empty")).to_contain_text("time_invalid")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone_is_legible_and_names_its_controls(day, visit, scheme):
    page = visit(day, color_scheme=scheme, viewport=PHONE)
    for route in routes_of(day.ids):
        go(page, route)
        ratio, text = page.evaluate(LEAST_CONTRAST)
        assert ratio >= 4.5, (route, text)
        assert (overflow(page), page.evaluate(UNNAMED), page.locator("h1").count()) == (0, 0, 1), route
    page.locator("h1").evaluate("h1 => Object.assign(h1.style, { minWidth: '500px', color: '#888' })")
    assert overflow(page) > 0
    page.locator("h1").evaluate("h1 => h1.style.color = getComputedStyle(document.body).backgroundColor")
    assert page.evaluate(LEAST_CONTRAST)[0] == 1


def test_the_theme_follows_the_system_until_one_is_chosen(day, visit):
    page = visit(day, color_scheme="dark")
    dark = background(page)
    page.emulate_media(color_scheme="light")
    light = background(page)
    assert (light, dark) == ("rgb(247, 248, 250)", "rgb(13, 15, 20)")
    page.get_by_role("button", name="Theme: system").click()
    page.get_by_role("button", name="Theme: light").click()
    page.reload()
    assert background(page) == dark


def test_it_can_be_used_with_the_keyboard_alone(day, visit):
    page = visit(day)
    press = page.keyboard.press
    press("Tab")
    expect(page.get_by_role("button", name="Skip to the content")).to_be_in_viewport()
    press("Enter")
    expect(page.locator("h1")).to_be_focused()
    press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("pricing")
    expect(page.locator(".row")).to_have_count(4)
    for key in ("ArrowDown", "j", "j", "k", "Enter"):
        press(key)
    expect(page.locator("h1")).to_have_text("Add a test that shows the discount bug")
    expect(page.locator("h1")).to_be_focused()
    for key in ("j", "Enter"):
        press(key)
    expect(page.locator(".diff")).to_be_hidden()

    go(page, f"workflows/{day.ids['release']}")
    for key in ("Tab", "Tab", "Enter"):
        press(key)
    expect(section(page, "Node test")).to_contain_text("Test the release")
    expect(page.locator(".node[aria-current]")).to_be_focused()


def test_the_policy_is_in_force_and_a_breach_would_be_seen(day, visit):
    page = visit(day)
    assert visit.faults == []
    for script in PROVOKE.values():
        page.evaluate(f"() => {{ try {{ {script} }} catch {{}} }}")
    # A call to the page is what lets its reports in.
    until(lambda: page.title() and len(visit.faults) >= len(PROVOKE), 20)
    assert sorted(visit.faults) == sorted(PROVOKE)
    visit.faults.clear()


def test_the_browser_keeps_no_token_and_no_cookie(day, visit):
    page = visit(day, "tasks")
    assert page.url == f"{day.url}/#/tasks"
    assert page.context.cookies() == []
    kept = page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert "melra.key" in kept
    assert day.token not in kept

    other = page.context.new_page()
    other.goto(f"{day.url}/#/workflows")
    expect(other.locator(".row")).to_contain_text("Release 2.3.1")
    other.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    for wrong in ("not the token", "пароль"):
        page.get_by_label("Token").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not this supervisor's token.")
    page.get_by_label("Token").fill(f" {day.token} ")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Tasks")
