"""What a plan calls the thing that a reference stands for."""

import re

import pytest


@pytest.mark.parametrize(
    ("html", "called"),
    [
        ("<button><div>Delete</div><div>all <b>mail</b></div></button>", 'button "Delete all mail"'),
        ("<a href=/x><h2>Pay</h2><p>now</p></a>", 'link "Pay now"'),
        ("<ul><li style='cursor: pointer'><div>Oslo</div></ul>", 'listitem "Oslo"'),
        (
            "<div style='cursor: pointer'><p>Ann</p><input value=typed><p>Hello</p></div>",
            'generic "Ann Hello"',
        ),
        ("<input type=password value=unspoken>", 'textbox ""'),
        ("<label><input type=checkbox> Show <input value=plain></label>", 'checkbox "Show plain"'),
        (
            "<label><input type=checkbox> Show <input type=password value=unspoken></label>",
            'checkbox "Show ••••"',
        ),
        (
            "<label><input type=checkbox>Show<input type=password value=unspoken>it</label>",
            'checkbox "Show •••• it"',
        ),
    ],
)
def test_a_thing_with_no_name_is_called_by_its_words_and_never_by_a_value(agent, web, html, called):
    snapshot = agent.ok("navigate", url=web.add(html))["text"]
    first = re.search(r"\[(e\d+)\]", snapshot)[1]
    assert "unspoken" not in snapshot
    assert agent.plan("click", target={"ref": first})["target"] == called
