"""The index: what it finds, what it must not hold, and that its work does not grow with the store."""

import math
import shutil
from copy import copy

import pytest
import trio

from benchmarks.support.many_tasks import DISJOINT, FOLDERS, RARE, fill_as_released
from melra.contract.times import stamp
from melra.serve.console.freshness import catch_up, pulse
from melra.serve.console.listing import task_list
from melra.serve.console.viewer import Viewer
from melra.store import task_index
from melra.store.store import open_store
from tests.console.reading import done, found
from tests.store.test_released_home import restore
from tests.support.records import new_site, sql
from tests.support.site import command, file, sh

FEW, MANY = 500, 12_500


def indexed(site, work):
    """What `work` makes of the store, once its index is up to date."""

    async def run():
        async with open_store(site.home, {}, create=False) as store:
            while not await catch_up(store):
                pass
            return await work(store)

    return trio.run(run)


def stale_after_a_batch(site, seconds):
    async def run():
        async with open_store(site.home, {}, create=False) as store:
            await store.write(lambda records: records.tasks.index.catch_up(MANY, seconds))

    trio.run(run)
    return sql(site, "SELECT sum(stale) FROM task_numbers")[0][0]


def listed(site, workspace=None, **query):
    """A page, and the steps that SQLite took to make it."""

    def read(records):
        steps = []
        records.connection.set_progress_handler(lambda: steps.append(1), 1)
        assert not records.tasks.index.is_behind()
        return task_list(records, Viewer(None, str(workspace or site.workspace), None), query), len(steps)

    return indexed(site, lambda store: store.read(read))


def terms(site):
    listed(site)
    return {term for (term,) in sql(site, "SELECT term FROM task_terms")}


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({"q": "PRIC"}, "fix test log read"),
        ({"q": "shop/pricing.py", "kind": "file"}, "fix read"),
        ({"q": "path_hidden"}, "secret"),
        ({"q": "pre-commit"}, "hook"),
        ({"q": "payments.example", "status": "waiting"}, "refund"),
        ({"status": "blocked"}, "outside secret"),
        ({"q": "pricing payments"}, ""),
        ({"q": "%"}, ""),
        ({"q": "' OR 1=1 --"}, ""),
        ({"q": "status:failed"}, ""),
    ],
)
def test_it_finds_by_the_starts_of_words_newest_first(day, query, names):
    assert found(day, **query) == [day.ids[name] for name in names.split()]


def test_it_finds_by_id_by_a_changed_path_and_in_any_script(bench):
    built, named = done(bench.site, sh("echo > $(echo xyzzy | tr xyz abc)"), sh("echo > Größe-設計書-Отчёт"))
    for query in (built, built[:8].upper(), built[:6], "abccb"):
        assert found(bench, q=query) == [built]
    for query in ("GRÖSSE", "Gro\u0308ße", "計書", "отч"):
        assert found(bench, q=query) == [named]


def test_a_goal_is_found_from_three_letters_on_but_not_by_a_credential_in_it(bench):
    secret = "ghp_" + "w" * 36
    [task_id] = done(bench.site, command("echo", "wombat"), goal=f"Count the Numbats of WA with {secret}")
    for query in ("num", "NUMBATS wa", "numb womb"):
        assert found(bench, q=query) == [task_id]
    for query in ("nu womb", "numbats2", secret, "www"):
        assert found(bench, q=query) == []


def test_a_goals_digests_are_of_its_home_alone_and_go_with_it(tmp_path):
    def digests(site):
        return {term for term in terms(site) if term.startswith("#")}

    sites = [new_site(tmp_path / name) for name in ("one", "other")]
    for site in sites:
        done(site, file("list", "."), goal="Numbat")
    one, other = map(digests, sites)
    assert (len(one), len(other), one & other) == (4, 4, set())
    assert sites[0].cli("prune", "--before", stamp()).returncode == 0
    assert digests(sites[0]) == set()


def test_a_batch_ends_when_its_time_is_up(site):
    done(site, *[file("list", ".")] * 4)
    assert [stale_after_a_batch(site, 0), stale_after_a_batch(site, math.inf)] == [3, 0]


def test_nothing_sealed_or_redacted_is_indexed_in_the_clear(site):
    site.use_preset("coding")
    write, run = file("write", "plain", content="quartz"), command("echo", "visible", "--token", "quince")
    done(site, write, run, sh("echo ghp_" + "q" * 36), goal="quokka")
    assert {"plain", "visible"} <= terms(site)
    assert not {"q", "redacted"} & terms(site)
    assert listed(site, q="quokka")[0]["total"] == 3
    assert not [path for path in site.home.glob("melra.sqlite*") if b"quok" in path.read_bytes()]


def test_a_task_moves_with_its_status_and_goes_when_it_is_pruned(site):
    site.put("yarrow"), site.put("zinnia")
    done(site, file("read", "yarrow"))
    cutoff = stamp()
    [asking] = done(site, file("delete", "zinnia"))
    assert {"yarrow", "status:awaiting_approval"} <= terms(site)
    assert site.cli("approve", asking, "--deny").returncode == 0
    assert site.cli("prune", "--before", cutoff).returncode == 0
    assert {"y", "status:awaiting_approval", "status:verified_success"}.isdisjoint(terms(site))
    assert [task["id"] for task in listed(site, q="zin", status="cancelled")[0]["tasks"]] == [asking]
    assert sql(site, "SELECT task_id FROM task_numbers") == [(asking,)]
    assert not [
        entries for (entries,) in sql(site, "SELECT entries FROM task_numbers") if "yarrow" in entries
    ]


def test_a_released_home_is_listed_and_searched_whole(site):
    restore(site, 5)
    stored = [task_id for (task_id,) in sql(site, "SELECT id FROM tasks ORDER BY created_at DESC, id DESC")]
    page, _ = listed(site, "/tmp/melra-format-5/workspace")
    assert [task["id"] for task in page["tasks"]] == stored != []
    assert listed(site, "/tmp/melra-format-5/workspace", q="memory put")[0]["total"] == 2


@pytest.fixture
def homes(site, monkeypatch):
    """Two homes of one workspace, stored before there was an index.

    With blocks an eighth of the size, they fill as many as 1,000 and 100,000 tasks do: 1 and 25.
    """
    monkeypatch.setattr(task_index, "_BLOCK_SIZE", task_index._BLOCK_SIZE // 8)
    few = site
    done(few, file("list", "."))
    many = copy(few)
    many.home = shutil.copytree(few.home, few.folder / "many")
    fill_as_released(few.home, FEW)
    fill_as_released(many.home, MANY)
    # In one go, without the pauses that let effects through.
    assert stale_after_a_batch(many, math.inf) == 0
    yield few, many
    shutil.rmtree(many.home)


def test_the_work_is_much_the_same_with_25_times_the_blocks(homes):
    queries = [{}, {"before": "200"}, {"status": "verified", "kind": "file"}]
    queries += [{"q": words} for words in (FOLDERS[0], "par", RARE, f"src {RARE}", "nowhere")]
    for query in queries:
        (few, few_steps), (many, many_steps) = (listed(site, **query) for site in homes)
        assert len(few["tasks"]) == len(many["tasks"])
        assert many_steps <= 2 * few_steps, query
    assert [listed(site, q=RARE)[0]["total"] for site in homes] == [1, 1]
    assert [listed(site)[0]["total"] for site in homes] == [FEW, MANY]
    # The worst case reads a row of each word for every block, which is still less than a page is.
    nothing, steps = listed(homes[1], q=DISJOINT)
    assert nothing["total"] == 0
    assert steps < listed(homes[0])[1]

    # Pages follow each other with no gap and no repeat, across the blocks of the index.
    first, _ = listed(homes[1], before="4120")
    second, _ = listed(homes[1], before=str(first["next"]))
    numbers = [int(task["subject"][:-3].rpartition("part")[2]) for task in first["tasks"] + second["tasks"]]
    assert numbers == list(range(4118, 4018, -1))


def test_an_idle_pulse_writes_nothing_and_stays_the_same(site):
    async def feel(store):
        before = await store.read(lambda records: records.connection.total_changes)
        state = await pulse(store, str(site.workspace))
        assert await store.read(lambda records: records.connection.total_changes) == before
        return state

    done(site, file("list", "."))
    first = indexed(site, feel)
    assert indexed(site, feel) == first
    done(site, file("write", "planned", content="a"))
    assert indexed(site, feel) != first
