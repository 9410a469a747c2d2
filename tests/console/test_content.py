"""Whatever an agent writes stays visible text, and however much it writes the page stays usable."""

from playwright.sync_api import expect

from melra.serve.console.changes import PAGE_FILES
from melra.serve.console.files import MAX_LINES
from tests.console.chromium import PHONE
from tests.console.pages import go, overflow
from tests.console.reading import done, read, with_kernel
from tests.console.showcase import start
from tests.support.site import file, python
from tests.support.workflows import definition, node

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)<b>\"'&amp;"
UNSEEN, SPELT = "\u202e\x1b\u200b\u3164", "U+202EU+001BU+200BU+3164"
HOSTILE, SHOWN = MARKUP + UNSEEN + "w" * 120, MARKUP + SPELT
OVERLAPS = """() => {
  const boxes = [...document.querySelectorAll(".node")].map((node) => node.getBoundingClientRect());
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return boxes.filter((one, at) => boxes.slice(at + 1).some((other) => meet(one, other))).length;
}"""


def test_markup_and_unseen_characters_stay_visible_text(bench, visit):
    write = python("import sys; open(sys.argv[1], 'w').write(sys.argv[1])", HOSTILE)
    [held] = done(
        bench.site, python("import sys; open('.envrc', 'w'); print(sys.argv[1])", HOSTILE), goal=HOSTILE
    )
    wrote, listed, failed = done(
        bench.site, write, file("list", "."), file("read", f"{HOSTILE}/a"), goal=HOSTILE
    )
    asks = node("human_input", "ask", prompt=HOSTILE, choices=[HOSTILE])
    workflow = definition(asks, name=HOSTILE, description=HOSTILE)
    run_id = with_kernel(bench.site, lambda kernel: start(kernel, workflow))
    places = {
        f"tasks/{held}": ["[data-key=Output] pre"],
        "": [".row:has(.command) .row-title", "[data-key$=' ask'] .row-title"],
        "tasks": [".row-title", ".row-detail code"],
        f"tasks/{wrote}": ["h1", ".path", ".line code"],
        f"tasks/{listed}": ["[data-key=Result] pre"],
        f"tasks/{failed}": [".subject"],
        "changes": [".path", ".line code"],
        "workflows": [".row-title"],
        f"workflows/{run_id}": ["h1", ".heading-below", ".notice bdi", ".notice .chips"],
    }
    page = visit(bench, viewport=PHONE)
    for route, selectors in places.items():
        go(page, route)
        for selector in selectors:
            wanted = "<img src=x onerror=alert(1)><script>" if "Result" in selector else SHOWN
            expect(page.locator(selector).first).to_contain_text(wanted)
        assert page.locator("main :is(img, script)").count() == 0
        assert not set(UNSEEN) & set(page.content() + page.title()), route
        assert overflow(page) == 0, route


def test_two_names_that_look_alike_both_stay_listed(bench, visit):
    [task_id] = done(bench.site, python(r"[open(n, 'w').write('a') for n in (b'\xff', b'\\xff')]"))
    page = visit(bench, f"tasks/{task_id}")
    page.get_by_role("button", name="Theme").click()
    expect(page.locator(".file")).to_have_count(2)


def test_a_huge_change_comes_a_page_at_a_time_and_says_what_is_left_out(bench, visit):
    script = """
import os
os.mkdir('many')
open('many/0-long', 'w').write('line\\n' * 200_000)
open('many/1-wide', 'w').write('x' * 1_000_000)
open('many/2-large', 'w').write('x' * 5_000_000)
open('many/3-binary', 'w').write('\\0' * 10)
for number in range(296): open(f'many/file{number:03}', 'w').write(str(number))
"""
    [task_id] = done(bench.site, python(script))
    assert len(bench.get(f"/console/api/tasks/{task_id}/changes").content) < 200_000
    page = visit(bench, f"tasks/{task_id}")
    files = page.locator(".file")
    expect(files).to_have_count(PAGE_FILES)
    expect(files.first.locator(".line")).to_have_count(MAX_LINES)
    expect(files.first.locator(".counts")).to_have_text("+200,000")
    for at, words in enumerate(["only its start", "only its start", "too large", "not text"]):
        expect(files.nth(at).locator("footer")).to_contain_text(words)
    assert overflow(page) == 0
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("Files 21 to 40 of 300")
    expect(files.first).to_contain_text("many/file016")


def test_a_graph_of_500_nodes_has_no_overlap(bench, visit):
    names = [f"n{number}" for number in range(499)]
    later = [
        node("checkpoint", name, "ask", *names[max(0, at - 90) : at : 9]) for at, name in enumerate(names)
    ]
    workflow = definition(node("human_input", "ask", prompt="Go?"), *later, id="large")
    run_id = with_kernel(bench.site, lambda kernel: start(kernel, workflow))
    page = visit(bench, f"workflows/{run_id}")
    expect(page.locator(".node")).to_have_count(500)
    assert (page.evaluate(OVERLAPS), overflow(page)) == (0, 0)
    left = dict(page.locator(".node").evaluate_all("all => all.map((n) => [n.title, n.offsetLeft])"))
    nodes = read(bench, f"workflows/{run_id}")["nodes"]
    assert all(left[source] < left[each["id"]] for each in nodes for source in each["after"])
    page.locator(".node[title=n498]").click()
    expect(page.get_by_role("heading", name="Node n498")).to_be_visible()
