"""`key`, `export` and `verify`."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from melra.contract.canonical import canonical
from melra.receipts.signing import Signer
from tests.support.commands import error_code, printed
from tests.support.site import Site, command, request


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A chain of a policy and three receipts."""
    site = Site(tmp_path_factory.mktemp("history"))
    names = [site.put(name).name for name in ("one", "two", "três")]
    runs = [printed(site.cli("run", stdin=request(command("ls", name)))) for name in names]
    *entries, head = site.cli("export", "--all").stdout.splitlines()
    return SimpleNamespace(site=site, runs=runs, entries=entries, head=head, key=site.cli("key").stdout)


@pytest.fixture
def check(site, history):
    """Verifies a file with the public key alone."""

    def check(content, *flags):
        (site.folder / "key.pem").write_text(history.key)
        (site.folder / "export").write_bytes(content if isinstance(content, bytes) else content.encode())
        done = site.cli("verify", site.folder / "export", "--key", site.folder / "key.pem", *flags)
        assert not site.home.exists()
        return done

    return check


def edited(line):
    assert '"two"' in line
    return line.replace('"two"', '"too"')


def signed_again(line):
    entry = json.loads(edited(line))
    del entry["signature"]
    return canonical(Signer(Ed25519PrivateKey.generate()).sign(entry)).decode()


# What is done to the four entries, and the codes that it gets in a store and in an export.
TAMPERING = {
    "edited": (lambda a, b, c, d: [a, b, edited(c), d], "signature_invalid", "signature_invalid"),
    "removed": (lambda a, b, c, d: [a, b, d], "entry_missing", "entry_missing"),
    "reordered": (lambda a, b, c, d: [a, c, b, d], "entry_missing", "entry_out_of_order"),
    "re-signed": (lambda a, b, c, d: [a, b, signed_again(c), d], *["signature_key_unknown"] * 2),
    "cut off": (lambda a, b, c, d: [a, b, c], "chain_truncated", "chain_truncated"),
}


def store_with(site, history, entries, *statements):
    shutil.copytree(history.site.home, site.home)
    with closing(sqlite3.connect(site.home / "melra.sqlite")) as database, database:
        database.execute("DELETE FROM chain_entries WHERE sequence > ?", (len(entries),))
        for sequence, line in enumerate(entries, start=1):
            database.execute("UPDATE chain_entries SET line = ? WHERE sequence = ?", (line, sequence))
        for statement in statements:
            database.execute(statement)


def test_key_prints_one_public_key_that_stays_the_same(site):
    first = site.cli("key").stdout
    assert isinstance(load_pem_public_key(first.encode()), Ed25519PublicKey)
    assert "PRIVATE" not in first
    assert site.cli("key").stdout == first


def test_an_untouched_store_verifies(site, history):
    store_with(site, history, history.entries)
    report = printed(site.cli("verify"))
    assert (report["counts"], report["complete"]) == ({"policy": 1, "receipt": 3}, True)


@pytest.mark.parametrize("case", TAMPERING)
def test_a_tampered_store_is_caught_and_gets_no_signed_export(site, history, case):
    tamper, code, _ = TAMPERING[case]
    store_with(site, history, tamper(*history.entries))
    assert error_code(site.cli("verify")) == code
    exported = site.cli("export", "--all")
    assert error_code(exported) == code
    assert '"type":"head"' not in exported.stdout


@pytest.mark.parametrize(("kept", "code"), [(3, "head_missing"), (0, "entry_missing")])
def test_a_store_cut_off_with_its_head_is_caught(site, history, kept, code):
    store_with(site, history, history.entries[:kept], "DELETE FROM chain_heads")
    assert error_code(site.cli("verify")) == code


@pytest.mark.parametrize(("case", "run"), [("edited", 1), ("cut off", 2)])
def test_a_task_whose_receipt_was_tampered_with_gets_no_signed_export(site, history, case, run):
    store_with(site, history, TAMPERING[case][0](*history.entries))
    done = site.cli("export", history.runs[run]["task"]["id"])
    assert error_code(done) in ("signature_invalid", "entry_missing")
    assert done.stdout == ""


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_an_untouched_export_verifies_with_no_home(history, check, newline, encoding):
    report = printed(check(newline.join([*history.entries, history.head]).encode(encoding)))
    assert (report["entries"], report["complete"]) == (4, True)


@pytest.mark.parametrize("case", TAMPERING)
def test_a_tampered_export_is_caught_with_no_home(history, check, case):
    tamper, _, code = TAMPERING[case]
    assert error_code(check("\n".join([*tamper(*history.entries), history.head]))) == code


def test_the_first_bad_receipt_is_named(history, check):
    a, b, c, d = history.entries
    done = check("\n".join([a, b, edited(c), d.replace("três", "four"), history.head]))
    assert history.runs[1]["receipt"]["receiptId"] in done.stderr


def test_an_export_with_no_head_passes_only_as_partial(history, check):
    cut = "\n".join(history.entries[:3])
    assert error_code(check(cut)) == "head_missing"
    report = printed(check(cut, "--partial"))
    assert (report["partial"], report["complete"]) == (True, False)


def test_one_task_is_exported_as_inspect_shows_it_with_a_head(history, check):
    task_id = history.runs[1]["task"]["id"]
    exported = history.site.cli("export", task_id[:8])
    document = printed(exported)
    assert document == printed(history.site.cli("inspect", task_id)) | {"head": document["head"]}
    assert printed(check(exported.stdout))["selection"] == {"taskId": task_id}
    assert error_code(check(edited(exported.stdout))) == "signature_invalid"


@pytest.mark.slow
def test_filters_choose_entries_and_the_export_still_verifies(history, check):
    middle = history.runs[1]["receipt"]["recordedAt"]
    for filters, count in [
        (["--since", middle], 2),
        (["--until", middle], 2),
        (["--until", "2001-01-01"], 0),
        (["--workspace", f"{history.site.workspace}/.", "--owner", f"uid:{os.getuid()}"], 4),
        (["--workspace", history.site.folder], 0),
        (["--owner", "nobody"], 0),
    ]:
        exported = history.site.cli("export", "--all", *filters).stdout
        assert printed(check(exported))["entries"] == count, filters


def test_a_piped_export_is_checked_against_the_homes_key_and_no_other(site, history):
    exported = "\n".join([*history.entries, history.head])
    assert printed(history.site.cli("verify", "-", stdin=exported))["verified"]
    assert error_code(site.cli("verify", "-", stdin=exported)) == "public_key_required"
    site.cli("key")
    assert error_code(site.cli("verify", "-", stdin=exported)) == "signature_key_unknown"


def test_one_pipe_cannot_carry_both_the_key_and_the_export(site, history):
    (export := site.folder / "export").write_text("\n".join([*history.entries, history.head]))
    assert printed(site.cli("verify", export, "--key", "-", stdin=history.key))["verified"]
    assert error_code(site.cli("verify", "-", "--key", "-", stdin=history.key)) == "usage"


@pytest.mark.parametrize(
    ("content", "code"),
    [(b"", "export_empty"), (b"\xff\xd8\xff", "json_invalid"), (b"{}", "signature_missing")],
)
def test_a_file_that_is_no_export_never_verifies(check, content, code):
    assert error_code(check(content)) == code


def test_unreadable_files_and_bad_keys_have_codes(site, history):
    missing = site.folder / "missing"
    assert error_code(history.site.cli("verify", missing)) == "export_unreadable"
    assert error_code(history.site.cli("verify", "--key", missing)) == "public_key_unreadable"
    assert (
        error_code(history.site.cli("verify", "--key", site.folder / "policy.json")) == "public_key_invalid"
    )
