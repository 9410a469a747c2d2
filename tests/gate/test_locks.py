"""What a lock may say. The files in `locks/` are the output of the tools that they are named for."""

import json
from pathlib import Path

import pytest

from melra.contract.errors import MelraError
from melra.gate import locks
from melra.gate.file import parse_gate_file

HASH = f"--hash=sha256:{'a' * 64}"
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "latin": lambda text: f"# café\n{text.rstrip()}".encode("cp1252"),
}
FETCHED = {"version": "1.0.0", "resolved": "https://r.invalid/a.tgz", "integrity": f"sha512-{'A' * 86}=="}


def pinned(content):
    return locks.pinned_requirements("r.txt", locks.text_of("r.txt", content))


def refused(read, *arguments):
    with pytest.raises(MelraError) as caught:
        read(*arguments)
    return caught.value


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("tool", ["pip-compile", "uv-compile", "uv-export", "poetry-export"])
def test_real_requirements_keep_every_entry_and_hash(tool, saved):
    text = (Path(__file__).with_name("locks") / f"{tool}.txt").read_text()
    entries = pinned(SAVED[saved](text)).splitlines()
    names = [line.partition("==")[0] for line in text.splitlines() if line[:1].isalpha()]
    assert [each.partition("==")[0] for each in entries] == names
    assert "h11" in names
    assert sum(each.count("--hash=") for each in entries) == text.count("--hash=")


@pytest.mark.parametrize(
    "entry",
    [
        "a[b, c-d]==1!2.0+local",
        "A.b_c == 1.0rc1",
        "a==1;python_version<'4'",
        "a==1 ; (os_name == \"nt\" or 'x' in sys_platform) and python_full_version != '3.9.*'",
    ],
)
def test_extras_and_markers_are_kept_and_where_an_exporter_looked_is_not(entry):
    text = (
        f"--index-url https://a.invalid\n--trusted-host=a\n-e .\n./b\n\n{entry} \\\n\t{HASH} \\\n # via b\n"
    )
    assert pinned(text.encode()) == f"{entry} {HASH}\n"


@pytest.mark.parametrize(
    "line",
    [
        "a==1",
        f"a>=1 {HASH}",
        f"a==1.* {HASH}",
        "a==1 --hash=md5:" + "a" * 32,
        "-r other.txt",
        "-c https://a.invalid/c.txt",
        "--no-binary :all:",
        "-e git+https://me:secret@a.invalid/a",
        f"a @ https://me:secret@a.invalid/a.tar.gz {HASH}",
        f"a==1 {HASH} --config-settings=a=b",
        f"a==1 ; os_name == 'a' --no-binary a {HASH}",
        f"a[b -r c]==1 {HASH}",
        f"a==${{VERSION}} {HASH}",
        "a==1 ;" + " a" * 500_000,
    ],
    ids=lambda line: line[:30],
)
def test_any_other_line_is_refused_with_how_to_make_a_lock(line):
    error = refused(pinned, f"b==1 {HASH}\n{line}\n".encode())
    assert error.code == "gate_lock_refused"
    assert "--generate-hashes" in error.fix
    assert "secret" not in error.cause


def npm(packages):
    return locks.npm_packages("web/package-lock.json", json.dumps({"packages": packages}))


def test_an_npm_lock_gives_the_projects_own_packages():
    packages = {
        "packages/a": {},
        "../shared": {},
        "node_modules/a": {"link": True, "resolved": "packages/a"},
        "node_modules/shared": {"link": True, "resolved": "../shared"},
        "node_modules/@b/c": FETCHED,
        "node_modules/@b/c/node_modules/d": {"inBundle": True, "version": "1.0.0"},
        "packages/a/node_modules/e": FETCHED | {"resolved": None},
    }
    assert list(npm(packages)) == ["web", "web/packages/a", "shared"]


@pytest.mark.parametrize(
    ("key", "changes"),
    [
        *(
            (key, {})
            for key in ("scripts", "../../a", "/a", "node_modules/../scripts", "scripts/node_modules/a")
        ),
        ("node_modules/a", {"link": True, "resolved": "scripts"}),
        ("node_modules/a", {"resolved": "git+https://a.invalid/a.git#1"}),
        ("node_modules/a", {"resolved": "git+https://a.invalid/a.git#1", "inBundle": True}),
        ("node_modules/a", {"resolved": "https://github.com/a/b"}),
        ("node_modules/a", {"resolved": "file:a.tgz"}),
        ("node_modules/a", {"resolved": None, "version": "github:a/b"}),
        ("node_modules/a", {"resolved": None, "integrity": None, "inBundle": True}),
        ("node_modules/a", {"integrity": None}),
        ("node_modules/a", {"integrity": "none"}),
    ],
)
def test_an_npm_lock_places_only_checked_downloads_and_only_in_node_modules(key, changes):
    assert refused(npm, {key: FETCHED | changes}).code == "gate_lock_refused"


@pytest.mark.parametrize(
    "text", ["", "[]", '{"lockfileVersion": 1}', '{"packages": {"a": 1}}', "[" * 9999], ids=len
)
def test_what_is_no_npm_lock_is_refused(text):
    assert "npm 7" in refused(locks.npm_packages, "package-lock.json", text).fix


def test_a_crate_needs_a_checksum_or_a_commit():
    def lock(source, more=""):
        locks.require_cargo_checksums(
            "Cargo.lock", f'[[package]]\r\nname = "a"\r\nsource = "{source}"\r\n{more}'
        )

    lock("registry+https://a.invalid", 'checksum = "00"')
    lock(f"git+https://a.invalid#{'a' * 40}")
    for source in (
        "registry+https://a.invalid",
        "git+https://a.invalid#main",
        f"git+ssh://a.invalid#{'a' * 40}",
    ):
        assert refused(lock, source).code == "gate_lock_refused"


@pytest.mark.parametrize(
    "keys", ['kind = "cargo"\nlock = "other.lock"', 'kind = "python"\nlock = "r.txt"\ngroups = ["a"]']
)
def test_a_bootstrap_names_nothing_that_its_tool_would_not_use(keys):
    text = f'checks.a.argv = ["true"]\n[bootstraps.a]\n{keys}'
    assert refused(parse_gate_file, text.encode(), "it").code == "gate_file_invalid"
