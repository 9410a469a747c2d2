"""What is taken out before a memory is stored, and what is left of one afterwards."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melra.contract.operations import MemoryOperation
from melra.memory.cleaning import cleaned
from tests.memory.remembering import CLEARED, Mind, memory, values
from tests.support.records import sql, stored_bytes

TOKEN = "ghp_" + "Zq8" * 12
# Nothing in its shape gives it away.
HELD = "plum-orchard-lantern"
FIELDS = ("key", "value", "source", "speaker", "episodeId")


async def unsealed(mind):
    """Every plan, and every output that was kept for a caller."""

    def read(records):
        tasks = records.tasks.latest(mind.kernel.surroundings.paths.root, None, 100)
        return [[records.tasks.plan(task).to_json(), records.tasks.progress(task.id)] for task in tasks]

    return json.dumps(await mind.kernel.store.read(read))


def hold(site, source):
    credential = {
        "source": source,
        "inject": {"header": "X-Key"},
        "hosts": ["api.invalid"],
        "capability": "*",
    }
    site.use_preset("coding", credentials={"api": credential})


async def test_a_credential_is_taken_out_of_every_field_and_reaches_no_plan_or_index(site, mind):
    fields = dict.fromkeys(FIELDS, f"use {TOKEN} here") | {"tags": [TOKEN]}
    assert (await mind.ok(memory("put", **fields)))["redactions"] == ["github_token"]
    assert await mind.blocked(memory("put", **fields, expiresAt="never")) == "time_invalid"
    [record] = await mind.list()
    assert [record[name] for name in FIELDS] == ["use [REDACTED_GITHUB_TOKEN] here"] * len(FIELDS)
    assert record["tags"] == ["[REDACTED_GITHUB_TOKEN]"]
    assert (len(await mind.search("use")), await mind.search(TOKEN)) == (1, [])
    assert TOKEN not in await unsealed(mind)
    assert TOKEN.encode() not in stored_bytes(site)


@pytest.mark.parametrize("kept_in", ["variable", "file", "MELRA_HTTP_TOKEN"])
async def test_a_secret_that_melra_holds_is_taken_out_whatever_its_shape(site, kept_in):
    text = f"try {HELD} or {base64.b64encode(HELD.encode()).decode()}"
    async with site.kernel() as agent:
        await Mind(agent.kernel).put(text, scope="user")
        assert values(await Mind(agent.kernel).list(scope="user")) == [text]
    if kept_in == "file":
        (site.folder / "secret").write_text(f"{HELD}\n")
        (site.folder / "secret").chmod(0o600)
        hold(site, {"file": str(site.folder / "secret")})
    else:
        site.extra_environment[kept_in] = HELD
        hold(site, {"env": "variable"})
    async with site.kernel() as agent:
        mind = Mind(agent.kernel)
        assert (await mind.put(text, key=HELD, tags=[HELD.upper()]))["redactions"] == ["held_secret"]
        [record] = await mind.list(key=HELD)
        assert record["value"].count("[REDACTED_HELD_SECRET]") == 2
        assert await mind.search(HELD) == []
        assert HELD.encode() not in stored_bytes(site).lower()


@pytest.mark.parametrize("password", ["plum-orchard", "contraseña-9", "пароль-от-сада", "ΚΗΠΟΣ-ΛΟΦΟΣ"])
async def test_a_held_password_is_taken_out_in_any_alphabet(site, password):
    login = {"source": {"env": "LOGIN"}, "inject": {"field": "password"}, "hosts": ["app.invalid"]}
    # The second is no text at all, so no memory can hold it.
    site.extra_environment |= {"LOGIN": password, "PGPASSWORD": "not-utf-8-\udcff"}
    async with site.kernel() as agent:
        mind = Mind(agent.kernel)
        await mind.put(f"try {password}s")
        site.use_preset("coding", credentials={"login": login})
        await mind.put(f"try {password}s")
        assert values(await mind.list()) == ["try [REDACTED_HELD_SECRET]s", f"try {password}s"]


async def test_one_word_under_a_credentials_name_is_a_credential(mind):
    await mind.put("hunter2", key="db password")
    await mind.put("abc123", key="Stripe API key")
    await mind.put("Ask Ana for it", key="db password")
    await mind.put("tiktoken", key="tokenizer")
    assert values(await mind.list()) == ["tiktoken", "Ask Ana for it", *["[REDACTED_PASSWORD]"] * 2]


@pytest.mark.parametrize("note", ["密码请向安娜索取", "アナに聞いてください", "ถามแอนนา"])
async def test_a_sentence_with_no_spaces_is_not_one_word(mind, note):
    await mind.put("contraseña9", key="db password")
    await mind.put(note, key="db password")
    assert values(await mind.list()) == [note, "[REDACTED_PASSWORD]"]


async def test_a_field_that_redaction_makes_too_long_is_refused_and_not_cut(mind):
    put = memory("put", key="k", value="v", tags=["x" * 115 + " password=z9"])
    assert await mind.blocked(put) == "memory_too_long_once_redacted:tags"
    assert "password=z9" not in await unsealed(mind)


PIECES = [
    TOKEN,
    HELD,
    "password",
    "token",
    "Bearer ",
    "=",
    ": ",
    " ",
    '"',
    "'",
    ",",
    "x1",
    "https://",
    "@",
    " -u ",
]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
def test_cleaning_again_changes_nothing(text):
    once, _ = cleaned(MemoryOperation.model_validate(memory("put", key=text, value=text)), [HELD])
    assert TOKEN not in once.to_text() and HELD not in once.to_text()
    assert cleaned(once, [HELD]) == (once, None)


async def test_the_database_shows_no_value_and_no_query(site, mind):
    await mind.put("zebracrossing", key="a-plain-key")
    assert values(await mind.search("zebracrossing")) == values(await mind.list()) == ["zebracrossing"]
    assert b"a-plain-key" in stored_bytes(site)
    assert b"zebra" not in stored_bytes(site)


@pytest.mark.parametrize("how", ["delete", "clear", "replace", "expire", "evict"])
async def test_nothing_of_a_removed_value_is_left_in_the_index_or_a_task(site, mind, how):
    def indexed():
        return {row[0] for row in sql(site, "SELECT term FROM memory_terms")}

    await mind.put("other")
    others = indexed()
    expiry = {"expiresAt": "2001-01-01"} if how == "expire" else {}
    stored = await mind.put("zebra crossing", tags=["road"], **expiry)
    own = indexed() - others
    await mind.search("zebra")
    if how == "delete":
        await mind.ok(memory("delete", id=stored["id"]))
    elif how == "clear":
        await mind.ok(memory("clear"), requiredEvidence=CLEARED)
    else:
        site.use_preset("coding", memoryRetention={"maxPerScope": int(how == "evict")})
        await mind.put("other", **{"id": stored["id"]} if how == "replace" else {})
    # A record that is replaced keeps its id, which is a term too.
    assert (len(own) > 4, len(own & indexed())) == (True, int(how == "replace"))
    assert "zebra" not in await unsealed(mind)
