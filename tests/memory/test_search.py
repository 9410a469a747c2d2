"""Ranking, languages, and an index that outlives the code that made it."""

import hashlib
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melra.contract.times import stamp
from melra.memory import indexing, terms
from melra.store.memory_index import Sieve
from tests.memory.remembering import Mind, memory, values
from tests.support.records import ending, sql

# A record, and queries that must find it first among all the others.
LANGUAGES = {
    "The team was deploying the services": ["deployed service"],
    "Le café de l'hôtel est fermé": ["CAFE", "hotel", unicodedata.normalize("NFD", "fermé")],
    "Die Datenbanken in der Straße": ["Datenbank", "STRASSE"],
    "Las configuraciones del año": ["configuración"],
    "İstanbul'daki kitaplarımız ıslak": ["istanbul", "kitap", "ISLAK"],
    "Żółta łódź": ["zolta lodz"],
    "Tiếng Việt rất đẹp": ["tieng viet", "dep"],
    "Новые книги о ёлках": ["КНИГА", "новый", "елка"],
    "Οι δρόμοι της Αθήνας": ["ΔΡΟΜΟΣ", "αθηνα"],
    "ذَهَبَ أَحْمَد إلى المَدْرَسَة عام ٢٠٢٤": ["مدرسة", "احمد", "2024"],
    "كتاب‌هاي فارسي": ["فارسی"],
    "שָׁלוֹם עוֹלָם": ["שלום"],
    "लड़कियों की किताबें": ["किताब", "लडकी"],
    "আমি বাংলায় গান গাই": ["গান"],
    "நான் புத்தகங்கள் படித்தேன்": ["புத்தகம்"],
    "我们明天部署数据库，猫在睡觉": ["数据库", "猫", "什么时候部署"],
    "東京でサーバーを再起動した": ["サーバー", "ｻｰﾊﾞｰ", "再起動"],
    "서울에서 회의를 했습니다": ["서울", "회의가"],
    "ฉันชอบกินข้าวผัดมาก": ["ข้าวผัด"],
    "使用Kubernetes集群": ["kubernetes"],
    "Set maxRetries in http_client.py": ["maxretries", "retry", "client"],
    "می\u200cخواهم بروم": ["خواهم", "میخواهم"],
    "Shipped 🚀": ["🚀"],
    "To be or not to be": ["to be"],
}


async def test_each_language_finds_its_own_record_first(mind):
    for value in LANGUAGES:
        await mind.put(value)
    expected = {query: [value] for value, queries in LANGUAGES.items() for query in queries}
    assert {query: values(await mind.search(query, limit=1)) for query in expected} == expected


async def test_vowel_signs_tell_indic_words_apart_and_voicing_tells_kana(mind):
    for value in ("काम", "कम", "バス", "パス"):
        await mind.put(value)
    for value in ("काम", "कम", "バス", "パス"):
        assert values(await mind.search(value)) == [value]


def test_the_version_changes_with_the_terms():
    """If this fails, raise the number in `terms.VERSION` and put the new digest here."""
    found = [
        sorted(indexing.analyze({"key": "k", "value": each, "tags": ["t"], "speaker": "Ana"})[0].items())
        for each in LANGUAGES
    ]
    assert (terms.VERSION.split()[0], hashlib.sha256(repr(found).encode()).hexdigest()[:12]) == (
        "2",
        "504bb67a9aec",
    )


@given(st.text())
def test_any_text_is_found_by_its_own_terms_and_none_can_pass_for_a_filter(text):
    indexed, length = terms.terms_of(text)
    assert terms.weighed_terms(text, common=True).keys() == indexed.keys()
    assert bool(length) == bool(indexed)
    assert not any(" " in term for term in indexed)


async def test_a_query_is_only_words(mind):
    await mind.put("alpha", tags=["x-y"])
    await mind.put("beta")
    for query in (
        '"alpha',
        "alpha*",
        "NOT alpha",
        "value:alpha",
        "NEAR(alpha)",
        "^alpha -",
        "alpha\x00'; --",
    ):
        assert values(await mind.search(query)) == ["alpha"], query
    for query in ("", "*", "%", "al*", "_", " ".join(f"w{n}" for n in range(1800))):
        assert await mind.search(query) == [], query


async def test_rare_words_count_for_more_and_ties_go_to_the_newest(mind):
    for value in ("rare thing", "usual first", "usual second", "usual third", "nothing else"):
        await mind.put(value)
    assert values(await mind.search("the usual rare")) == [
        "rare thing",
        "usual third",
        "usual second",
        "usual first",
    ]


async def test_a_match_brings_its_neighbours_in_the_episode(mind):
    turns = ["Morning", "Which port does staging use?", "8443", "Thanks", "Bye"]
    for sequence, value in enumerate(turns):
        await mind.put(value, episodeId="call", sequence=sequence)
    await mind.put("Another talk", episodeId="other", sequence=2)
    await mind.put("Expired", episodeId="call", sequence=2, expiresAt="2001-01-01")
    found = await mind.search("staging port")
    assert values(found) == [turns[1], "8443", "Morning", "Thanks"]
    match = found[0]["scoreBreakdown"]["lexical"]
    assert found[1]["scoreBreakdown"] == {"lexical": 0, "episode": pytest.approx(0.8 * match), "speaker": 0}


async def test_what_the_named_speaker_said_comes_before_what_was_said_of_them(mind):
    await mind.put("Bo likes tea", speaker="Ana")
    await mind.put("Ana likes tea", speaker="Bo")
    for name in ("Ana", "Bo"):
        assert (await mind.search(f"{name}'s tea"))[0]["speaker"] == name


def test_no_run_of_marks_is_normalised_whole(monkeypatch):
    """That takes time by the square of its length: half a minute, for this one."""
    lengths, normalize = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda form, text: lengths.append(len(text)) or normalize(form, text)
    )
    assert terms.terms_of("x" + "\u0301\u0316" * 99_999) == ({"x": 1}, 1)
    assert max(lengths) <= 300


async def test_filters_are_exact_and_apply_before_the_limit(mind):
    wanted = await mind.put(
        "build it", key="Make", tags=["ci", "slow"], speaker="Ana", episodeId="e", sequence=0
    )
    for number in range(1, 25):
        await mind.put("build", key="make", tags=["ci"], speaker="Bo", episodeId="e", sequence=number)
    for only in ({"tags": ["slow", "ci"]}, {"key": "Make"}, {"speaker": "Ana"}, {"id": wanted["id"].upper()}):
        assert values(await mind.search("build", **only)) == values(await mind.list(**only)) == ["build it"]
    assert await mind.list(episodeId="f") == []


async def test_an_index_is_rebuilt_when_its_tokenizer_changes(site, mind, monkeypatch):
    monkeypatch.setattr(indexing, "_TERMS_PER_BATCH", 10)
    with monkeypatch.context() as older:
        older.setattr(terms, "_words", lambda text: text[::-1].split())
        older.setattr(terms, "VERSION", "older")
        old = await mind.put("walking home")
        for number in range(10):
            await mind.put(f"walked {number} miles")
        await mind.put("ran home", supersedesId=old["id"])
    with monkeypatch.context() as unnoticed:
        unnoticed.setattr(terms, "VERSION", "older")
        assert await mind.search("walks") == []
    assert len(await mind.search("walks")) == 10
    assert len(await mind.search("walks", includeSuperseded=True)) == 11
    assert sql(site, "SELECT count(*) * 8 FROM memory_terms") == sql(
        site, "SELECT sum(length(terms)) FROM memories"
    )
    assert sql(site, "SELECT words FROM memory_shelves") == sql(site, "SELECT sum(words) FROM memories")


@pytest.mark.parametrize("operation", [memory("search", query="kept"), memory("put", key="k", value="v")])
@pytest.mark.sqlite
async def test_another_payload_key_is_an_error_and_spoils_nothing(site, operation):
    async with site.kernel() as agent:
        await Mind(agent.kernel).put("kept")
    site.extra_environment["MELRA_PAYLOAD_KEY"] = "A" * 43
    async with site.kernel() as agent:
        assert ending(await agent.do(operation)) == ("failed", "payload_key_mismatch")
    site.extra_environment.clear()
    async with site.kernel() as agent:
        assert values(await Mind(agent.kernel).search("kept v")) == ["kept"]


@pytest.mark.sqlite
async def test_records_with_the_same_place_in_an_episode_cost_a_search_nothing(mind):
    def steps_of_a_search(records):
        [address], steps = records.memories.addresses(), []
        shelf = records.memories.shelf(address)
        records.connection.set_progress_handler(lambda: steps.append(1), 1)
        found = list(shelf.near([1], 2, Sieve(stamp()), 20))
        records.connection.set_progress_handler(None, 1)
        assert len(found) == 1
        return len(steps)

    for sequence in (0, 1):
        await mind.put("turn", episodeId="e", sequence=sequence)
    before = await mind.kernel.store.read(steps_of_a_search)
    for _ in range(20):
        await mind.put("turn", episodeId="e", sequence=0)
    assert await mind.kernel.store.read(steps_of_a_search) <= before
