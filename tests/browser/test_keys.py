"""Keys go to whatever has the focus, which need not be their target."""

import pytest

from tests.support.browsing import browsing, browsing_site, ref

PASSWORD = "Zq7x-horse"
# Neither can take the focus.
DECOYS = "<h1>Title</h1><input inert id=inert>"
STRAYS = {
    "press": {"action": "press", "target": {"selector": "h1"}, "key": "x"},
    "keys": {"action": "type", "target": {"selector": "#inert"}, "value": "x", "clearFirst": False},
}


@pytest.fixture(scope="module")
def agent(tmp_path_factory, web):
    login = {"source": {"env": "PASSWORD"}, "inject": {"field": "password"}, "hosts": [web.host]}
    site = browsing_site(tmp_path_factory.mktemp("keys"), credentials={"login": login})
    site.extra_environment["PASSWORD"] = PASSWORD
    with browsing(site) as found:
        yield found


@pytest.mark.parametrize("stray", STRAYS)
@pytest.mark.parametrize("is_foreign", [True, False], ids=["foreign", "control"])
def test_no_key_strays_into_a_frame_of_another_origin(agent, web, other, stray, is_foreign):
    inner = (other if is_foreign else web).add("<input aria-label=Card>")
    agent.ok("navigate", url=web.add(f"{DECOYS}<iframe src={inner}></iframe>"), hosts=[other.host])
    agent.ok("click", target=ref(agent.ok("wait", target={"name": "Card"}), "Card"))
    error = agent.do(**STRAYS[stray])["task"].get("error")
    held = agent.ok("inspect", target={"name": "Card"})["text"]
    assert (error, held) == (("browser_frame_not_planned", "") if is_foreign else (None, "x"))


@pytest.mark.parametrize("stray", STRAYS)
@pytest.mark.parametrize(
    "entry", [{"credential": "login"}, {"value": "ordinary"}], ids=["brokered", "control"]
)
def test_no_key_strays_into_a_password(agent, web, stray, entry):
    """Once changed it would be hidden no more, and many pages copy a field's value to its attribute."""
    field = "<input type=password id=p oninput=\"setAttribute('value', value)\">"
    agent.ok("navigate", url=web.add(DECOYS + field))
    agent.ok("type", target={"selector": "#p"}, **entry)
    error = agent.do(**STRAYS[stray])["task"].get("error")
    html = agent.ok("inspect", target={"selector": "#p"})["html"]
    if "credential" in entry:
        assert error == "browser_password_guarded" and 'value="[PASSWORD]"' in html
    else:
        assert error is None and 'value="ordinaryx"' in html


def test_a_password_can_be_typed_over(agent, web):
    agent.ok("navigate", url=web.add("<input type=password id=p><input id=t>"))
    for target, how in (("#t", {}), ("#t", {"delayMs": 1}), ("#p", {}), ("#p", {"delayMs": 1})):
        agent.ok("type", target={"selector": "#p"}, credential="login")
        agent.ok("type", target={"selector": target}, value="other", **how)


def test_a_password_cannot_be_guessed_from_the_name_of_what_holds_its_field(agent, web):
    """A cell is named by its content, and so by its field's value."""
    cells = "<td><input type=password id=p><td><input id=t value=Plain-text>"
    agent.ok("navigate", url=web.add(f"<table><tr><th>Password<th>Note<tr>{cells}</table>"))
    agent.ok("type", target={"selector": "#p"}, credential="login")
    agent.ok("inspect", target={"role": "cell", "name": "Plain-"})
    for role in ("cell", "row"):
        guess = {"role": role, "name": PASSWORD[:3]}
        assert agent.refusal("inspect", target=guess, timeoutMs=100) == "browser_target_not_found"
