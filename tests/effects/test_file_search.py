"""A search finds the same with ripgrep and without it."""

import codecs
import os
import shutil
from contextlib import asynccontextmanager

import pytest

from melra.effects.files import reads
from melra_executors.ripgrep import MAX_FILE_BYTES
from tests.support.site import SYSTEM_PATH, file
from tests.support.trees import error_of, refusal_of, sh


@pytest.fixture(params=["ripgrep", "none"])
def engine(request, site):
    assert shutil.which("rg", path=SYSTEM_PATH), "Run `scripts/setup --tests`."
    if request.param == "none":
        without_ripgrep(site)
    return request.param


def without_ripgrep(site):
    folder = site.folder / "bin"
    folder.mkdir()
    (folder / "bwrap").symlink_to(shutil.which("bwrap", path=SYSTEM_PATH))
    site.extra_environment["PATH"] = str(folder)
    return folder


class Searcher:
    def __init__(self, agent):
        self.agent = agent

    async def output(self, pattern, path=".", **fields):
        return (await self.agent.ok(file("search", path, pattern=pattern, **fields)))["output"]

    async def rows(self, *arguments, **fields):
        return [tuple(match.values()) for match in (await self.output(*arguments, **fields))["matches"]]

    async def paths(self, path=".", **fields):
        return {row[0] for row in await self.rows("hit", path, **fields)}

    async def error(self, pattern, path=".", **fields):
        return error_of(await self.agent.do(file("search", path, pattern=pattern, **fields)))


@asynccontextmanager
async def searcher(site, hits="", **options):
    site.use_preset("coding")
    for path in hits.split():
        site.put(path, "hit\n")
    async with site.kernel(**options) as agent:
        yield Searcher(agent)


async def test_it_searches_just_the_files_that_git_would_list(site, engine):
    site.git("init")
    site.put(
        ".gitignore", "\ufeff*.log\r\n!keep.log\r\n/top\r\nout/\r\nsrc/gen/*.c\r\n/src/only\r\nsrc/*/*.h\r\n"
    )
    site.put("src/.gitignore", "!b.log\n/local\ndeep/x\nsrc/b.log\n")
    site.put("src/deep/.gitignore", "*.tmp\n")
    site.put(".git/info/exclude", "private\n")
    site.put(".ignore", "plain\n")
    hits = """a.log keep.log top plain .dot private out/a .git/note src/top src/a.log src/b.log src/local
        src/only src/gen/a.c src/gen/a.h src/deep/x src/deep/local src/deep/a.tmp src/a.tmp src/out/a
        src/private src/gen/top src/deep/only src/deep/deep/x src/src/only src/src/gen/a.c src/a.h
        src/deep/b.log"""
    async with searcher(site, hits) as search:
        for folder in (".", "src", "src/gen", "src/deep"):
            listed = site.git("ls-files", "--others", "--exclude-standard", folder).split()
            assert await search.paths(folder) == set(listed) & set(hits.split()), folder
        assert await search.paths(glob="*.log") == {"keep.log", "src/b.log", "src/deep/b.log"}
        # What is named is searched, ignored or not.
        assert (await search.paths("out"), await search.paths("a.log")) == ({"out/a"}, {"a.log"})
        site.put(".rgignore", "plain\n")
        assert "plain" in await search.paths()


async def test_globs(site, engine):
    everything = {"a.js", "b.ts", "src/c.js", "src/lib/d.ts", "next.js/README"}
    cases = {
        "*.js": {"a.js", "src/c.js"},
        "**/*.{js,ts}": everything - {"next.js/README"},
        "src/*.js": {"src/c.js"},
        "./src/**": {"src/c.js", "src/lib/d.ts"},
        "lib": {"src/lib/d.ts"},
        "{README,[ab].*}": {"a.js", "b.ts", "next.js/README"},
        "!*.js": everything - {"a.js", "src/c.js"},
        "!src": {"a.js", "b.ts", "next.js/README"},
        "[": set(),
    }
    async with searcher(site, " ".join(everything)) as search:
        assert {glob: await search.paths(glob=glob) for glob in cases} == cases
        assert await search.paths("src", glob="lib/*.ts") == {"src/lib/d.ts"}
        assert await search.error("hit", glob="{a,b}" * 7) == "file_search_glob_invalid"


async def test_hidden_files_and_what_links_lead_to_are_never_shown(site, engine):
    (site.folder / "outside").write_text("hit\n")
    site.put(".melraignore", "vault/\n*.pem\n")
    site.put("src/.melraignore", "/own\n")
    site.put(".env", "hit\n" * 300)
    sh(site.workspace, "ln -s ../outside out; ln -s .. up; ln -s .env alias; ln -s src again; mkfifo pipe")
    async with searcher(site, ".env.example vault/a src/a.pem src/own src/a src/vault/a own") as search:
        output = await search.output("hit")
        assert [match["path"] for match in output["matches"]] == [".env.example", "own", "src/a"]
        assert not output["truncated"]
        assert (await search.paths("src"), await search.paths(glob="*.pem")) == ({"src/a"}, set())
        for path, code in {
            "vault": "path_hidden",
            "alias": "path_hidden",
            "up": "path_outside_workspace",
        }.items():
            assert refusal_of(await search.agent.plan(file("search", path, pattern="hit"))) == code
        listed = (await search.agent.ok(file("list", "src", recursive=True)))["output"]["entries"]
        assert [entry["name"] for entry in listed] == [".melraignore", "a"]


async def test_a_home_in_the_workspace_is_not_searched_even_with_no_sandbox(site, engine):
    site.home = site.workspace / "state"
    async with searcher(site, "a", unsafe_local=True) as search:
        site.put("state/note", "hit\n")
        assert await search.paths() == {"a"}


async def test_encodings_line_ends_and_odd_names(site, engine):
    files = {
        "bom": (codecs.BOM_UTF8 + b"hit\r\n", 1, "hit"),
        "crlf": (b"a\r\nhit\r\n", 2, "hit"),
        "damaged": (b"\xff\nhit \xff", 2, "hit \ufffd"),
        "long": (b"hit" + b"x" * 3_000_000, 1, "hit" + "x" * 397 + "…"),
        "odd:1:\nname": (b"hit: binary file matches (x)\n", 1, "hit: binary file matches (x)"),
        "utf16": ("\ufeffé\r\nhit ☃\r\n".encode("utf-16-be"), 2, "hit ☃"),
    }
    for name, (data, _, _) in files.items():
        site.put(name, data)
    site.put("binary", b"hit\n\0")
    site.put("late-binary", b"hit\n" + b"x\n" * 100_000 + b"\0")
    site.put(os.fsdecode(b"z\xff"), "hit")
    async with searcher(site) as search:
        expected = [(name, line, text) for name, (_, line, text) in files.items()]
        assert await search.rows("hit") == [*expected, ("z\\xff", 1, "hit")]
        assert [row[0] for row in await search.rows("^hit$", regex=True)] == ["bom", "crlf", "z\\xff"]
        assert await search.paths("binary") == await search.paths("late-binary") == set()


async def test_patterns(site, engine):
    site.put("a", "a.b\naxb\n-v $1\n\nCafé 42\nend\\n\n")
    literal = {"a.b": [1], "-v $1": [3], "café": [], "\\n": [6]}
    regular = {"a.b": [1, 2], "^$": [4], "(?i)CAFÉ": [5], "[[:digit:]]{2}": [5], r"\Aaxb": [2], r"b\s+a": []}
    regular |= {r"a(?!\.)\w": [2, 5], r"x[^\n]": [2], r"\\n": [6], "[[]": []}
    async with searcher(site) as search:
        for regex, cases in ((False, literal), (True, regular)):
            assert {each: [row[1] for row in await search.rows(each, regex=regex)] for each in cases} == cases
        # More than it takes to open the breaker, which must not then refuse a good pattern.
        for bad in ("(", "[z-a]", "a\\", r"a\nb", "a\nb", "a\0", "a{99999999999999999999}"):
            assert await search.error(bad, regex=True) == "file_search_pattern_invalid", bad
        assert await search.rows("axb") == [("a", 2, "axb")]


async def test_a_pattern_that_backtracks_without_end_is_stopped(site, engine, monkeypatch):
    site.put("a", "a" * 60 + "!\n")
    async with searcher(site) as search:
        if engine == "ripgrep":
            assert await search.rows("(a+)+$", regex=True) == []
        monkeypatch.setattr(reads, "SEARCH_SECONDS", 0)
        assert await search.error("(?=a)(a+)+$", regex=True) == "file_search_too_slow"


async def test_results_are_cut_after_two_hundred(site, engine):
    site.put("d/a", "hit\n" * 200)
    async with searcher(site, "b") as search:
        outputs = [await search.output("hit", path) for path in ("d", ".")]
    assert [(len(each["matches"]), each["truncated"]) for each in outputs] == [(200, False), (200, True)]


async def test_a_file_that_is_passed_over_in_a_folder_gets_a_true_answer_by_name(site, engine):
    lines = MAX_FILE_BYTES // 1000 + 1
    huge = site.put("huge", (b"x" * 999 + b"\n") * lines + b"hit")
    site.put("shut", "hit", 0)
    site.put("closed/a", "hit").parent.chmod(0)
    async with searcher(site, "a") as search:
        assert await search.paths() == {"a"}
        assert await search.rows("hit", "huge") == [("huge", lines + 1, "hit")]
        for path in ("shut", "closed"):
            assert (await search.error("hit", path)).startswith("EACCES")
    huge.unlink()


@pytest.mark.parametrize("script", ["echo 'no libpcre2' >&2; exit 127", "kill -9 $$"])
async def test_a_ripgrep_that_does_not_work_is_done_without(site, script):
    broken = without_ripgrep(site) / "rg"
    broken.write_text(f"#!/bin/sh\n{script}\n")
    broken.chmod(0o755)
    async with searcher(site, "a") as search:
        assert await search.paths() == {"a"}
