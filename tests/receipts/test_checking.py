import hashlib
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from melra.contract.canonical import digest
from melra.contract.errors import MelraError
from melra.receipts import reading
from melra.receipts.chain import Head, append, sign_head
from melra.receipts.checking import check_chain, check_export, export, export_head
from melra.receipts.signing import Signer, TrustedKeys

SIGNER, STRANGER = Signer.generate(), Signer.generate()
TRUSTED = TrustedKeys.from_pem(SIGNER.public_pem.encode())


def body(number, **fields):
    return {
        "type": "denial" if number == 4 else "receipt",
        "workspace": "/w",
        "owner": "odd" if number % 2 else "even",
        "receiptId": f"r{number}",
        "target": "é\u2028😀",
        "size": 1e20,
    } | fields


def build(chain_id):
    head, chain = Head.start(chain_id), []
    for number in range(1, 6):
        chain.append(append(head, body(number), SIGNER))
        head = chain[-1].head
    return chain


CHAIN, OTHER_CHAIN = build("a"), build("b")
LINES = ONE, TWO, THREE, FOUR, FIVE = [each.line for each in CHAIN]
SIGNED_HEAD = CHAIN[-1].signed_head


def exported(chain=CHAIN, **selection):
    lines = [each.line for each in chain]

    def keep(entry):
        return all(entry[name] == value for name, value in selection.items() if value is not None)

    return list(export(lines, chain[-1].signed_head, TRUSTED, SIGNER, selection, keep))


def rewritten(number, signer=SIGNER):
    return append(CHAIN[number - 2].head, body(number, target="other"), signer).line


def check(lines, **options):
    return check_export(io.BytesIO("\n".join(lines).encode()), TRUSTED, **options)


def refusal(function, *arguments, **options):
    with pytest.raises(MelraError) as caught:
        function(*arguments, **options)
    return caught.value


def test_a_sound_chain_passes_as_a_store_and_as_an_export():
    expected = {
        "entries": 5,
        "counts": {"denial": 1, "receipt": 4},
        "chains": [
            {
                "id": "a",
                "entries": 5,
                "head": {"sequence": 5, "digest": CHAIN[-1].head.digest},
                "selection": {},
                "exportedAt": None,
                "complete": True,
            }
        ],
        "keyIds": [SIGNER.key_id],
        "selection": {},
        "complete": True,
        "partial": False,
    }
    assert check_chain(map(str.encode, LINES), SIGNED_HEAD, TRUSTED).to_json() == expected
    *entries, head = exported(since=None)
    assert entries == LINES
    expected["chains"][0]["exportedAt"] = json.loads(head)["export"]["createdAt"]
    assert check([*entries, head]).to_json() == expected


# The lines; the code from a store; the code from an export, if it differs; what the cause names.
DAMAGE = {
    "edited": (
        [ONE, TWO.replace("/w", "/x"), *LINES[2:]],
        "signature_invalid",
        None,
        "Entry 2 (receipt r2, line 2)",
    ),
    "first removed": (LINES[1:], "entry_missing", None, "where entry 1 should be"),
    "removed": ([ONE, TWO, FOUR, FIVE], "entry_missing", None, "where entry 3 should be"),
    "reordered": ([ONE, THREE, TWO, FOUR, FIVE], "entry_missing", "entry_out_of_order", "ntry 2"),
    "duplicated": ([ONE, TWO, *LINES[1:]], "entry_duplicated", None, "Entry 2 (receipt r2, line 3)"),
    "re-signed": ([ONE, rewritten(2), *LINES[2:]], "chain_link_broken", None, "Entry 2 (receipt r2, line 2)"),
    "last re-signed": ([*LINES[:4], rewritten(5)], "head_mismatch", None, "Entry 5"),
    "foreign key": ([ONE, rewritten(2, STRANGER), *LINES[2:]], "signature_key_unknown", None, "Entry 2"),
    "other chain": ([ONE, OTHER_CHAIN[1].line, *LINES[2:]], "chain_mixed", None, "Entry 2"),
    "tail cut": (LINES[:3], "chain_truncated", None, "Entry 4"),
    "all cut": ([], "chain_truncated", None, "Entry 1"),
    "beyond the head": ([*LINES, rewritten(6)], "entry_after_head", None, "Entry 6"),
    "duplicate key": ([ONE, '{"owner":"x",' + TWO[1:], *LINES[2:]], "json_duplicate_key", None, "ine 2"),
    "same double": (
        [ONE.replace("1" + "0" * 20, "1" + "0" * 19 + "1"), *LINES[1:]],
        "json_invalid",
        None,
        "ine 1",
    ),
    "no entry": ([json.dumps(SIGNER.sign({"a": 1})), *LINES], "entry_invalid", None, "line 1"),
}


@pytest.mark.parametrize(("lines", "store_code", "export_code", "named"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_named_and_never_exported(lines, store_code, export_code, named):
    in_store = refusal(check_chain, lines, SIGNED_HEAD, TRUSTED)
    in_export = refusal(check, [*lines, exported()[-1]])
    assert (in_store.code, in_export.code) == (store_code, export_code or store_code)
    assert named in in_store.cause
    assert named in in_export.cause

    emitted = []
    exporting = export(lines, SIGNED_HEAD, TRUSTED, SIGNER, {"owner": "nobody"}, lambda _: False)
    assert refusal(emitted.extend, exporting).code == store_code
    assert emitted == []


def test_only_an_empty_store_may_lack_a_head():
    assert check_chain([], None, TRUSTED).entries == 0
    assert refusal(check_chain, LINES, None, TRUSTED).code == "head_missing"
    assert refusal(list, export([], None, TRUSTED, SIGNER, {}, bool)).code == "chain_empty"
    start = sign_head(Head.start("a"), SIGNER)
    assert check(export([], start, TRUSTED, SIGNER, {}, bool)).complete


def test_an_export_ends_in_exactly_one_export_head():
    whole = exported()
    assert refusal(check, LINES).code == "head_missing"
    assert refusal(check, [*LINES, SIGNED_HEAD]).code == "head_invalid"
    for extra in (FIVE, whole[-1]):
        assert refusal(check, [*whole, extra], partial=True).code == "entry_after_head"
    assert refusal(check, [*whole, "trailing words"]).code == "json_invalid"


def test_a_filtered_export_binds_its_selection_and_entries():
    *entries, head = exported(owner="odd")
    assert entries == [ONE, THREE, FIVE]
    running = hashlib.sha256("".join(line + "\n" for line in entries).encode()).hexdigest()
    assert json.loads(head)["export"]["digest"] == running
    report = check([*entries, head])
    assert (report.selection, report.complete, report.partial) == ({"owner": "odd"}, False, False)

    for others in ([ONE, FIVE], [ONE, TWO, FIVE], [ONE, TWO, THREE, FIVE]):
        assert refusal(check, [*others, head], partial=True).code == "export_mismatch"
    assert refusal(check, [*entries, head.replace("odd", "even")]).code == "signature_invalid"


def test_leaving_entries_out_needs_a_selection():
    with pytest.raises(ValueError, match="selection"):
        list(export(LINES, SIGNED_HEAD, TRUSTED, SIGNER, {}, lambda _: False))


def test_chains_may_follow_one_another():
    second = exported(OTHER_CHAIN)
    report = check([*exported(), "\ufeff" + second[0], *second[1:]])
    assert ([chain.chain_id for chain in report.chains], report.entries) == (["a", "b"], 10)
    assert refusal(check, [*exported(), *second[:-1]]).code == "head_missing"
    assert refusal(check, [*LINES, *second]).code == "chain_mixed"


def test_a_chain_outlives_a_change_of_key():
    sixth = append(CHAIN[-1].head, body(6), STRANGER)
    both = TrustedKeys.from_pem((SIGNER.public_pem + STRANGER.public_pem).encode())
    assert check_chain([*LINES, sixth.line], sixth.signed_head, both).key_ids == both.key_ids


def certificate(**fields):
    unsigned = {"taskId": "t", "result": "FAILED", "receiptIds": ["r1", "r3"]} | fields
    return unsigned | {"digest": digest(unsigned)}


def task_document(**fields):
    receipts = [CHAIN[0].entry, CHAIN[2].entry]
    head = export_head(CHAIN[-1].head, receipts, {"taskId": "t"}, SIGNER)
    return {"task": {"id": "t"}, "receipts": receipts, "certificate": certificate(), "head": head} | fields


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"receipts": [CHAIN[0].entry]}, "export_mismatch"),
        ({"receipts": [CHAIN[2].entry, CHAIN[0].entry]}, "entry_out_of_order"),
        ({"receipts": [CHAIN[0].entry, OTHER_CHAIN[2].entry]}, "chain_mixed"),
        ({"receipt": body(9)}, "signature_missing"),
        ({"receipts": [1]}, "entry_invalid"),
        ({"receipts": 1}, "entry_invalid"),
        ({"head": 1}, "signature_missing"),
        ({"task": {"id": "other"}}, "export_mismatch"),
        ({"certificate": certificate(taskId="other")}, "export_mismatch"),
        ({"certificate": certificate() | {"result": "VERIFIED_SUCCESS"}}, "certificate_invalid"),
        ({"certificate": certificate(receiptIds=["r2"])}, "certificate_invalid"),
        ({"certificate": certificate(receiptIds=[[]])}, "certificate_invalid"),
    ],
)
@pytest.mark.parametrize("partial", [False, True])
def test_a_tasks_document_is_checked_as_a_whole(change, code, partial):
    assert check([json.dumps(task_document())], partial=partial).selection == {"taskId": "t"}
    assert refusal(check, [json.dumps(task_document(**change))], partial=partial).code == code


@pytest.mark.parametrize(("indent", "code"), [(None, "entry_after_head"), (2, "json_invalid")])
def test_nothing_may_follow_a_tasks_document(indent, code):
    assert refusal(check, [json.dumps(task_document(), indent=indent), FIVE]).code == code


def test_export_head_refuses_entries_beyond_the_head():
    assert (
        refusal(export_head, CHAIN[0].head, [CHAIN[2].entry], {"taskId": "t"}, SIGNER).code
        == "entry_after_head"
    )


@pytest.mark.parametrize(
    "document", [CHAIN[2].entry, {"receipt": CHAIN[2].entry, "output": 1}, {"receipts": [CHAIN[2].entry]}]
)
@pytest.mark.parametrize("indent", [None, 2])
def test_receipts_without_a_head_pass_only_as_partial(document, indent):
    text = json.dumps(document, indent=indent)
    report = check([text], partial=True)
    assert (report.entries, report.partial, report.complete) == (1, True, False)
    error = refusal(check, [text])
    assert error.code == "head_missing"
    assert "melra verify --partial" in error.fix
    assert refusal(check, [text.replace("/w", "/x")], partial=True).code == "signature_invalid"


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
def test_exports_are_read_as_people_save_them(encoding, stream):
    document = json.dumps(task_document(), indent=2, ensure_ascii=False).split("\n")
    for lines, entries in ((exported(), 5), (document, 2)):
        data = "\r\n\r\n".join(["", *lines, ""]).encode(encoding)
        assert check_export(stream(data), TRUSTED).entries == entries
        assert refusal(check_export, stream(data + b"\xd8"), TRUSTED).code == "json_invalid"


GARBAGE = {
    b"": "export_empty",
    b"\xef\xbb\xbf \r\n": "export_empty",
    b'{"receipts": []}': "export_empty",
    b"[]": "json_invalid",
    b"{": "json_invalid",
    b'{"a": "\xff"}': "json_invalid",
    b'{"a": NaN}': "json_invalid",
    b'{"a": 1e999}': "json_invalid",
    b'{"a": ' + b"9" * 5000 + b"}": "json_invalid",
    b"[" * 100_000: "json_too_deep",
    b'{"a":' + b"[" * 128 + b"]" * 128 + b"}": "json_too_deep",
    b'{"a":' + b"[" * 127 + b"]" * 127 + b"}": "signature_missing",
}


@pytest.mark.parametrize(("data", "code"), GARBAGE.items(), ids=range(len(GARBAGE)))
def test_garbage_is_refused_even_as_partial(data, code):
    assert refusal(check_export, io.BytesIO(data), TRUSTED, partial=True).code == code


def test_endless_input_is_refused_at_the_bound(monkeypatch):
    class Endless:
        def __init__(self, start, unit):
            self.start, self.unit = start, unit

        def read(self, size):
            data, self.start = self.start + self.unit * 100, b""
            return data

    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    assert check(exported()).complete
    assert refusal(check_export, Endless(b"", b"x"), TRUSTED).code == "json_too_large"
    assert refusal(check_export, Endless(b"{", b"\n"), TRUSTED).code == "json_too_large"


def test_a_forged_id_does_not_reach_the_terminal():
    assert "\x1b" not in refusal(check, [json.dumps(body(1, receiptId="\x1b[2J"))]).cause


WHOLE = "\n".join(exported()).encode()


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.integers(0, len(WHOLE) - 1), st.integers(1, 255))
def test_no_changed_byte_passes(position, mask):
    data = bytearray(WHOLE)
    data[position] ^= mask
    assert refusal(check_export, io.BytesIO(data), TRUSTED).code
