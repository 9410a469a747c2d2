"""An edit changes the bytes asked for, and no others."""

import base64

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from melra_executors.editing import Miss, edited
from melra_executors.failure import Failure
from tests.support.site import file
from tests.support.trees import error_of, mode_of, refusal_of, sha256

BOM = "\ufeff"


def edit(data, old, new, every=False, limit=1 << 30):
    return edited("f", data, [{"old": old, "new": new, "all": every}], limit, lambda: None)[0]


def miss(text, old):
    with pytest.raises(Miss) as caught:
        edit(text if isinstance(text, bytes) else text.encode(), old, "new")
    return caught.value


def editing(path, old, new, **fields):
    return file("edit", path, edits=[{"old": old, "new": new}], **fields)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (BOM + "a\r\nb\r\n", "a\nb", "x\ny", BOM + "x\r\ny\r\n"),
        ("X", "X", r"$$ $& \1 \g<0> \n", r"$$ $& \1 \g<0> \n"),
        (r"a.* [\d]$ ab", r".* [\d]$", "", "a ab"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\r\nb\r\n", "a\n", "", "b\r\n"),
        ("a\r\nb\r\n", "a\r\nb\r", "x\r\ny\r", "x\r\ny\r\n"),
        ("a\r\nb\r\n", "a\nb", "a\nb", "a\r\nb\r\n"),
        ("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"),
        ("a\rb\rc\r", "a\nb", "x\ny\nz", "x\ry\rz\rc\r"),
        ("a\rb\r", "a\rb", "x\ry", "x\ry\r"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nd", "a\r\nB\nc\r\nd\n"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nnew\nb\nc\nd", "a\r\nnew\r\nb\nc\r\nd\n"),
        ("a\r\nb\n", "\r\n", "\n", "a\nb\n"),
        ("a\r\nb\n", "\n", "\r\n", "a\r\nb\r\n"),
        ("a\x0cb\u2028c\n", "c", "d", "a\x0cb\u2028d\n"),
    ],
)
def test_line_ends_follow_the_file_and_text_is_literal(before, old, new, after):
    assert edit(before.encode(), old, new) == after.encode()


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        *((BOM, name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
        *(("", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "windows-1252")),
    ],
)
def test_new_text_takes_the_files_encoding(mark, encoding):
    before, after = (f"{mark}café\r\n{each}\r\n".encode(encoding) for each in ("one", "€ 2\r\n€ 3"))
    assert edit(before, "é\none", "é\n€ 2\n€ 3") == after


def test_bytes_that_are_not_text_are_kept():
    assert edit("é".encode() + b"\xff old \xc3", "old", "ü") == "é".encode() + b"\xff \xc3\xbc \xc3"
    assert edit(b"\x89PNG\0\x81 old\0\r\n", "old", "new") == b"\x89PNG\0\x81 new\0\r\n"
    assert edit(b"\x81\xe9 old", "old", "é") == b"\x81\xe9 \xe9"
    with pytest.raises(Failure, match="file_edit_not_encodable"):
        edit(b"\xe9 old", "old", "☃")


LINES = st.lists(st.text("ab $\\é", max_size=4), min_size=1, max_size=4)
AROUND = st.text("ab \t\r\né€", max_size=12)


@given(
    st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "windows-1252"]),
    st.sampled_from(["\n", "\r\n"]),
    st.tuples(AROUND, AROUND),
    LINES,
    LINES,
)
def test_an_edit_changes_only_the_bytes_asked_for(encoding, end, around, old, new):
    def spelt(lines, between):
        return f"<{between.join(lines)}>"

    def whole(lines):
        mark = "€" if encoding == "windows-1252" else BOM
        return f"{mark}{around[0]}{spelt(lines, end)}{end}{around[1]}".encode(encoding)

    assert edit(whole(old), spelt(old, "\n"), spelt(new, "\n")) == whole(new)


@given(st.lists(st.binary(max_size=12), min_size=2, max_size=4))
def test_any_bytes_around_every_place_are_kept(parts):
    data = b"<old>".join(parts)
    assume(
        data.count(b"<old>") == len(parts) - 1 and not data.startswith((b"\xff\xfe", b"\xfe\xff", b"\0\0"))
    )
    assert edit(data, "<old>", "$1", every=True) == b"$1".join(parts)


def test_repeated_lines_and_many_places_cost_no_more_than_their_size():
    """Each of these is minutes of work when done in quadratic time."""
    zeros = b"0\r\n" * 500_000
    assert edit(zeros + b"1", "0\n" * 50_000 + "1", "2") == b"0\r\n" * 450_000 + b"2"
    padding = b" " * 8_000_000
    assert edit(b"a\r" * 100_000 + padding, "a", "b\nc", every=True) == b"b\rc\r" * 100_000 + padding


def test_a_result_past_the_limit_is_refused():
    assert edit(b"aa", "a", "12345", every=True, limit=10) == b"1234512345"
    for new in ("123456", "1234é"):
        with pytest.raises(Failure, match="file_size_limit_exceeded"):
            edit(b"aa", "a", new, every=True, limit=10)


@pytest.mark.parametrize(
    ("text", "old", "lines"),
    [
        ("x\ny\nx\n", "x", [1, 3]),
        ("x\ry\rx\r", "x", [1, 3]),
        ("aaa", "aa", [1, 1]),
        ("x\r\nx\n", "x\n", [1, 2]),
    ],
)
def test_text_that_is_there_twice_says_where(text, old, lines):
    refusal = miss(text, old)
    assert (refusal.code, refusal.found) == ("file_edit_ambiguous", {"lines": lines})


@pytest.mark.parametrize(
    ("text", "old", "line", "near", "how"),
    [
        ("a\r\nif x:\r\n\tgo()\r\n", "if x:\n    go()", 2, "if x:\n\tgo()", "only in white space"),
        (BOM + "import numpy\n", "import nmupy", 1, "import numpy", "comes nearest"),
        ("50%\r99%\nsay(“hello”)\n", 'say("hello")', 2, "say(“hello”)", "comes nearest"),
        ("one\rtotal = 1\r", "total = 2", 2, "total = 1", "comes nearest"),
        (
            "return None\n" * 99 + "x = 12\n",
            "return None\nx = 13",
            99,
            "return None\nx = 12",
            "comes nearest",
        ),
    ],
)
def test_a_miss_quotes_what_came_nearest_and_that_can_be_used(text, old, line, near, how):
    refusal = miss(text, old)
    assert refusal.found == {"nearest": {"line": line, "text": near}}
    assert how in refusal.cause
    assert edit(text.encode(), near, "new").decode().startswith(BOM) == text.startswith(BOM)


def test_a_near_miss_is_found_far_into_one_long_line():
    text = "".join(f"var a{number}={number};" for number in range(50_000))
    near = miss(text + "function greet(name){return 1}" + text, "function greet(nome){return 1}")
    assert "function greet(name){return 1}" in near.found["nearest"]["text"]
    assert miss(text, "QQQQ WWWW").found == {}


def test_a_miss_on_damaged_bytes_does_not_advise_copying_them():
    assert "one side" in miss("é one ".encode() + b"\xff two", "one \ufffd two").fix


async def test_edits_land_together_or_not_at_all_and_keep_the_mode(site):
    site.use_preset("coding")
    target = site.put("run.sh", "one two two\n", 0o551)
    (site.workspace / "link").symlink_to("run.sh")
    edits = [{"old": "one", "new": "first"}, {"old": "first two", "new": "two two"}]
    async with site.kernel() as agent:
        failed = await agent.do(file("edit", "link", edits=[*edits, {"old": "two", "new": "2"}]))
        assert (error_of(failed), target.read_text()) == ("file_edit_ambiguous", "one two two\n")
        assert failed["task"]["advice"]["cause"].startswith("Edit 3: ")
        assert (failed["output"]["edited"], failed["receipt"]["changes"]) == (False, [])
        done = await agent.ok(file("edit", "link", edits=[*edits, {"old": "two", "new": "2", "all": True}]))
    assert (target.read_text(), mode_of(target)) == ("2 2 2\n", 0o551)
    assert (done["output"]["replacements"], done["output"]["sha256"]) == (5, sha256("2 2 2\n"))
    assert (site.workspace / "link").is_symlink()


async def test_a_file_as_large_as_policy_allows_can_be_edited_and_restored(site):
    site.use_preset("coding", maxFileBytes=3_000_002)
    body = b"0123456789\r\n" * 250_000
    target = site.put("large", body + b"a")
    async with site.kernel() as agent:
        assert error_of(await agent.do(editing("large", "a", "bcd"))) == "file_size_limit_exceeded"
        done = await agent.ok(editing("large", "9\na", "9\nbc"))
        assert sha256(target.read_bytes()) == sha256(body + b"bc")
        await agent.ok({"kind": "history", "action": "undo", "taskId": done["task"]["id"]})
    assert sha256(target.read_bytes()) == sha256(body + b"a")


async def test_the_hash_of_any_read_guards_a_write_and_an_edit(site):
    site.use_preset("coding")
    target = site.put("a", "1\n2\n")
    async with site.kernel() as agent:
        seen = (await agent.ok(file("read", "a", limit=1)))["output"]["sha256"]
        await agent.ok(editing("a", "1", "one", expectedSha256=seen.upper()))
        for stale in (
            editing("a", "2", "x"),
            file("write", "a", content="x"),
            file("write", "b", content="x"),
        ):
            assert error_of(await agent.do(stale | {"expectedSha256": seen})) == "file_sha256_mismatch"
        assert [path.read_text() for path in site.workspace.iterdir()] == ["one\n2\n"]
        await agent.ok(file("write", "a", content="x", expectedSha256=sha256("one\n2\n")))
    assert target.read_text() == "x"


async def test_an_edit_that_cannot_work_is_refused_when_planned(site):
    site.use_preset("coding")
    site.put("d/a", "x")
    site.put(".env", "x")
    cases = {
        "file_edit_requires_edits": file("edit", "d/a"),
        "file_read_requires_regular_file": editing("d", "x", "y"),
        "path_hidden": editing(".env", "x", "y"),
        "file_field_unused:encoding": editing("d/a", "eA==", "eQ==", encoding="base64"),
        "file_field_unused:content": editing("d/a", "x", "y", content="z"),
        "file_field_unused:expectedSha256": file("delete", "d/a", expectedSha256=sha256("x")),
    }
    async with site.kernel() as agent:
        assert [refusal_of(await agent.plan(each)) for each in cases.values()] == list(cases)


async def test_a_missing_path_names_those_near_it_but_none_that_is_hidden(site):
    site.use_preset("coding")
    for path in (
        "src/parser.py",
        "docs/guide.md",
        "a.json",
        ".env.local",
        "one/long/way/down/x.c",
        "secret/keys.txt",
    ):
        site.put(path)
    site.put(".melraignore", "secret/\n")
    near = {"src/parsre.py": "src/parser.py", "Guide.md": "docs/guide.md", "a.yaml": "a.json"}
    async with site.kernel() as agent:
        for path, meant in (
            near | {"env.local": None, "keys.txt": None, "one/long/way/down/main.rs": None}
        ).items():
            for operation in (file("read", path), editing(path, "a", "b"), file("search", path, pattern="a")):
                fix = (await agent.do(operation))["task"]["advice"]["fix"]
                assert fix == f"Did you mean {meant!r}?" if meant else "Did you mean" not in fix


async def test_no_text_of_a_file_is_stored_in_the_clear(site):
    site.use_preset("coding")
    site.put("plainly-named", "quokka marmot\n")
    async with site.kernel() as agent:
        outputs = [
            (await agent.do(operation))["output"]
            for operation in (
                editing("plainly-named", "quokka marmut", "x"),
                file("search", ".", pattern="quokka"),
                file("read", "plainly-named", limit=1),
            )
        ]
        assert all("quokka marmot" in str(output) for output in outputs)
        await agent.ok(editing("plainly-named", "marmot", "wombat"))
        # Nobody waits for this one, so its output is kept.
        await agent.execute(await agent.plan(file("search", ".", pattern="wombat")), wait_seconds=0)
        await agent.ok(file("write", "last", content=""))
        stored = b"".join(path.read_bytes() for path in site.home.glob("melra.sqlite*"))
    assert b"plainly-named" in stored
    assert not [word for word in (b"quokka", b"marm", b"wombat") if word in stored]


async def test_a_range_counts_lines_and_reads_as_the_whole_does(site):
    site.use_preset("coding", maxFileBytes=200)
    numbered = "".join(f"{number:099}\n" for number in range(30_000))
    wide = f"{BOM}é\r\n☃\r\n".encode("utf-16-be")
    cases = [
        (b"a\r\nb\nc", {"offset": 1}, {"content": "b\nc", "totalLines": 3}),
        (b"a\r\nb\n", {"limit": 1}, {"content": "a\r\n", "totalLines": 2}),
        (b"a\rb\rc\r", {"offset": 1, "limit": 1}, {"content": "b\r", "totalLines": 3}),
        (b"a\n", {"offset": 9}, {"content": "", "totalLines": 1}),
        (b"", {"limit": 1}, {"content": "", "totalLines": 0}),
        (wide, {"offset": 1}, {"content": "☃\r\n", "textEncoding": "utf-16-be"}),
        (b"a\n\xe9\n", {"offset": 1}, {"content": "é\n", "textEncoding": "windows-1252"}),
        (b"\xc3\xa9\n\xe9\n", {"offset": 1}, {"content": "\ufffd\n", "lossy": True}),
        (b"a\n\xe9", {"offset": 1, "encoding": "base64"}, {"content": base64.b64encode(b"\xe9").decode()}),
        # The first of these lines lies across two chunks.
        (numbered.encode(), {"offset": 10_485, "limit": 2}, {"content": f"{10_485:099}\n{10_486:099}\n"}),
    ]
    async with site.kernel() as agent:
        for data, fields, expected in cases:
            site.put("f", data)
            output = (await agent.ok(file("read", "f", **fields)))["output"]
            assert output.items() >= (expected | {"size": len(data), "sha256": sha256(data)}).items()
        # Asking for too much, however often, does not bar asking for less.
        for limit in (6, 5, 4, 3):
            assert error_of(await agent.do(file("read", "f", limit=limit))) == "file_size_limit_exceeded"
        await agent.ok(file("read", "f", limit=2))
