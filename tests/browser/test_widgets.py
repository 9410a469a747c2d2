"""What a person can act on, though the page gives it no role or no name."""

import re
import threading
import time

import pytest

from tests.support.browsing import ref, shows
from tests.support.supervisors import wait_until

SAYS = "<script>onclick = event => { document.title = event.target.id }</script>"
BOX = "display:inline-block;width:20px;height:20px"
PICTURE = (
    200,
    {"Content-Type": "image/svg+xml"},
    "<svg xmlns='http://www.w3.org/2000/svg' width='20' height='20'><circle r='20'/></svg>",
)


def visit(agent, web, html):
    return agent.ok("navigate", url=web.add(html))


def lines(page):
    return re.sub(r"\[e\d+\]", "[e]", page["text"]).split("\n")


@pytest.mark.parametrize(
    "editor",
    [
        "<div contenteditable>Dear <b>Ann</b></div>",
        "<div contenteditable><p>Dear Ann</p></div>",
        "<div contenteditable role=textbox>Dear Ann</div>",
    ],
)
def test_an_editor_is_a_textbox_that_shows_what_it_holds(agent, web, editor):
    page = visit(agent, web, editor)
    assert lines(page) == ["textbox [e] = Dear Ann"]
    page = agent.ok("type", target=ref(page, ""), value="Dear Bo")
    assert lines(page) == ["textbox [e] focused = Dear Bo"]
    agent.ok("type", [shows("Dear Bob")], target={"role": "textbox"}, value="b", clearFirst=False)


@pytest.mark.parametrize(
    ("html", "role", "name"),
    [
        ("<p>See <span id=it style=cursor:pointer>more</span> here</p>", "link", "more"),
        ("<style>u:hover {cursor: pointer}</style><p>See <u id=it>more</u> here</p>", "link", "more"),
        ("<div id=it tabindex=0>Open</div>", "button", "Open"),
        ("<a id=it title=Prev style=display:block>Prev</a>", "button", "Prev"),
        (
            f"<span id=it tabindex=0 class=ui-slider-handle style={BOX}></span>",
            "button",
            "icon: slider handle",
        ),
        (f"<i id=it class='fa fa-trash' style=cursor:pointer;{BOX}></i>", "button", "icon: trash"),
        (f"<button class=btn><i id=it class='fa fa-pen' style={BOX}></i></button>", "button", "icon: pen"),
        (
            "<style>.star::before {content: '*'}</style>"
            "<div style=cursor:pointer>Mail from Ann <i id=it class=star></i></div>",
            "button",
            "icon: star",
        ),
    ],
)
def test_what_can_be_clicked_has_a_reference_and_a_name(agent, web, html, role, name):
    page = visit(agent, web, html + SAYS)
    assert agent.ok("click", target=ref(page, name, role))["title"] == "it"
    assert not re.search("role=|aria-", agent.ok("inspect", target={"role": role, "name": name})["html"])


def test_decoration_gets_neither_and_the_page_sees_no_hint(agent, web):
    html = f"""<button onclick="document.title = String(s.getAttribute('role'))">
        <i class=fa-trash style={BOX}></i> Delete</button><i class=logo style={BOX}></i>
        <p><span>Plain</span> <span id=s style=cursor:pointer>more</span>"""
    assert lines(visit(agent, web, html)) == ['button "Delete" [e]', 'Plain link "more" [e]']
    assert agent.ok("click", target={"role": "button"})["title"] == "null"


def test_icons_that_are_alike_are_offered_as_candidates(agent, web):
    rows = (f"<li>{each} <i id={each} title=Drop style=cursor:pointer;{BOX}></i>" for each in ("tea", "milk"))
    visit(agent, web, "".join(rows) + SAYS)
    _, milk = agent.do("click", target={"role": "button", "name": "Drop"})["output"]["candidates"]
    assert agent.ok("click", target={"ref": milk["ref"]})["title"] == "milk"


def test_an_icon_that_loads_another_picture_under_the_pointer_is_clicked(agent, web):
    def slowly(_):
        time.sleep(0.3)
        return PICTURE

    style = f"#it {{content: url({web.add(PICTURE)})}} #it:hover {{content: url({web.add(slowly)})}}"
    visit(agent, web, f"<style>{style}</style><div id=around><span id=it></span></div>{SAYS}")
    assert agent.ok("click", target={"selector": "#it"})["title"] == "it"


def test_labels_are_said_once_and_formats_and_the_focus_are_told(agent, web):
    html = """<label><input type=checkbox>Gift</label><input type=radio id=r><label for=r>Post</label>
        <p>Post</p><input type=date aria-label=Day><input type=time aria-label=At>"""
    visit(agent, web, html)
    assert lines(agent.ok("type", target={"name": "Day"}, value="2030-01-31")) == [
        'checkbox "Gift" [e]',
        'radio "Post" [e]',
        "Post",
        'textbox "Day" [e] focused (YYYY-MM-DD) = 2030-01-31',
        'textbox "At" [e] (HH:MM, 24-hour)',
    ]


def test_a_snapshot_says_when_an_answer_is_still_to_come(agent, web):
    release = threading.Event()
    slow = web.add(lambda _: str(release.wait(120)))
    saves = f"fetch('{slow}').then(answer => answer.text()).then(() => document.body.append('Saved'))"
    assert "waiting" not in visit(agent, web, f'<button onclick="{saves}">Save</button>')["text"]
    agent.ok("click", target={"text": "Save"})
    wait_until(lambda: "still waiting for a server" in agent.ok("inspect")["text"])
    release.set()
    wait_until(lambda: agent.ok("inspect")["text"].endswith("Saved"))


def test_a_line_break_is_refused_by_a_field_of_one_line(agent, web):
    visit(agent, web, "<input value=old><textarea></textarea>")
    assert agent.refusal("type", target={"selector": "input"}, value="tea\n") == "browser_target_unfit"
    assert agent.ok("inspect", target={"selector": "input"})["text"] == "old"
    agent.ok("type", target={"selector": "textarea"}, value="tea\n")


def test_what_an_earlier_page_asked_for_is_not_waited_for(agent, web):
    release = threading.Event()
    slow = web.add(lambda _: str(release.wait(120)))
    visit(agent, web, f"<script>onbeforeunload = () => {{ fetch('{slow}') }}; fetch('{slow}?early')</script>")
    page = visit(agent, web, "Next")
    release.set()
    assert page["text"] == "Next"
