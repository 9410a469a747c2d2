"""Scripted solvers do tasks of MiniWoB++ through one `melra serve`. Each page judges its own task."""

import inspect
import os

import pytest

from tests.miniwob.judge import Episode, add_assets
from tests.miniwob.page import Page, elements
from tests.miniwob.solvers import apps, forms, pointing, widgets
from tests.support.browsing import browsing, browsing_site, pages

# A solver is a public function that takes only the page, and is named after its task.
SOLVERS = {
    name.replace("_", "-"): solver
    for module in (pointing, forms, widgets, apps)
    for name, solver in inspect.getmembers(module, inspect.isfunction)
    if solver.__module__ == module.__name__ and list(inspect.signature(solver).parameters) == ["page"]
}
SEEDS = os.environ.get("MINIWOB_SEEDS", "1").split()

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def web():
    with pages() as served:
        add_assets(served)
        yield served


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with browsing(browsing_site(tmp_path_factory.mktemp("miniwob"))) as found:
        yield found


@pytest.mark.parametrize("task", SOLVERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_page_gives_its_full_reward(agent, web, task, seed):
    episode = Episode(web, task, seed)
    SOLVERS[task](Page(agent, episode.url))
    assert episode.reward() == 1


def test_a_wrong_answer_is_judged_a_failure_though_its_actions_are_verified(agent, web):
    episode = Episode(web, "click-option", SEEDS[0])
    page = Page(agent, episode.url)
    [right] = page.asks("Select (.+) and click")
    page.click(next(each.target for each in elements(page.text, "radio") if each.name != right))
    page.submit()
    assert episode.reward() == -1


def test_an_answer_that_is_partly_right_is_short_of_the_full_reward(agent, web):
    episode = Episode(web, "click-checkboxes-large", SEEDS[0])
    page = Page(agent, episode.url)
    [names] = page.asks("Select (.+) and click")
    page.submit(*((page.the("checkbox", name), "true") for name in names.split(", ")[1:]))
    assert 0 < episode.reward() < 1
