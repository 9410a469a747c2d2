"""The quick way through a store's lines accepts and refuses exactly what the plain way does."""

import base64
import json

import pytest
import rfc8785
from hypothesis import example, given
from hypothesis import strategies as st

from melra.contract.canonical import parse_if_canonical
from melra.contract.errors import MelraError
from melra.receipts.chain import Head, append
from melra.receipts.checking import check_chain
from melra.receipts.reading import MAX_DEPTH, parse_object
from melra.receipts.signing import Signer, TrustedKeys
from melra.receipts.stored import checked_entries
from melra.receipts.walk import Entry

SIGNER = Signer.generate()
TRUSTED = TrustedKeys.from_pem(SIGNER.public_pem.encode())
BODY = {"type": "receipt", "workspace": "/w", "owner": "é", "size": 1}
LINE = append(Head.start("a"), BODY, SIGNER).line
MEMBER = LINE[LINE.index('"signature"') : LINE.index(',"size"')]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


def signed_as_spelt(spelling):
    """By the trusted key, but over the text as it stands, and not over its canonical form."""
    line = LINE.replace('"size":1', spelling)
    value = base64.b64encode(SIGNER.sign_bytes(line.replace(f"{MEMBER},", "").encode())).decode()
    return line.replace(json.loads(LINE)["signature"]["value"], value)


def outcome(work):
    try:
        return work()
    except MelraError as error:
        return error.code


@given(VALUES, st.booleans())
@example({"\uffff": 1, "😀": 2}, True)
@example([1.0, 2**53], True)
def test_text_is_called_canonical_only_if_it_is(value, sort_keys):
    text = json.dumps(value, ensure_ascii=False, sort_keys=sort_keys, separators=(",", ":"))
    if (parsed := parse_if_canonical(text)) is not None:
        assert rfc8785.dumps(parsed) == text.encode()


def test_an_ordinary_entry_takes_the_quick_way():
    assert parse_if_canonical(LINE) == json.loads(LINE)


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        (LINE, None),
        (json.dumps(json.loads(LINE)), None),
        (signed_as_spelt('"size":2'), None),
        (signed_as_spelt('"size":0.5'), None),
        (signed_as_spelt('"size": 1'), "signature_invalid"),
        (signed_as_spelt('"size":1.0'), "signature_invalid"),
        (signed_as_spelt('"size":-0'), "signature_invalid"),
        (signed_as_spelt('"size":{"b":1,"a":1}'), "signature_invalid"),
        (signed_as_spelt('"size":{"\uffff":1,"😀":1}'), "signature_invalid"),
        (signed_as_spelt('"size":"\\ud800"'), "signature_invalid"),
        (signed_as_spelt('"size":1,"size":1'), "json_duplicate_key"),
        (signed_as_spelt('"size":9007199254740993'), "json_invalid"),
        (signed_as_spelt('"size":NaN'), "json_invalid"),
        (signed_as_spelt(f'"size":{"[" * MAX_DEPTH}{"]" * MAX_DEPTH}'), "json_too_deep"),
        (LINE.replace('"size":1', f'"size":1,"slipped":{{{MEMBER}}}'), "signature_invalid"),
        (LINE.replace('"sequence":1', f'"sequence":1,{MEMBER}'), "signature_invalid"),
        (f"[{LINE}]", "json_invalid"),
    ],
    ids=range(17),
)
def test_both_ways_agree(line, refusal):
    quick = outcome(lambda: next(checked_entries([line], TRUSTED)))
    assert quick == outcome(lambda: Entry.checked(parse_object(line), "line 1", TRUSTED))
    assert quick == refusal if refusal else quick.line == rfc8785.dumps(json.loads(line))


def long_chain(length):
    head = Head.start("a")
    for _ in range(length):
        yield (appended := append(head, BODY | {"text": "x" * 2000}, SIGNER))
        head = appended.head


def test_the_first_fault_is_named_though_a_later_one_is_met_sooner():
    chain = list(long_chain(100))
    lines = [each.line for each in chain]
    assert check_chain(lines, chain[-1].signed_head, TRUSTED).entries == 100
    lines[52] = "{"
    del lines[50]
    with pytest.raises(MelraError, match=r"Entry 52 \(line 51\) stands where entry 51"):
        check_chain(lines, chain[-1].signed_head, TRUSTED)


def test_lines_are_read_only_a_little_ahead():
    chain = long_chain(100)
    next(checked_entries((each.line for each in chain), TRUSTED))
    assert len(list(chain)) > 50
