import enum
import hashlib

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from melra.contract.canonical import canonical, digest

TEXT = st.text(
    st.characters() | st.sampled_from('"\\\0\x1f\x7f\u2028\ue000\uffff\U00010000\ud800'), max_size=6
)
EDGES = st.sampled_from([2**53 - 1, 2**53, 1 - 2**53, -(2**53), 0.0, -0.0, 1.0, 1e-4, 9.9e-5, 1e16, 1e21])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.floats(-10, 10) | EDGES | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.tuples(inner) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=8,
)


def outcome(encode, value):
    try:
        return encode(value)
    except ValueError:
        return "refused"


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(VALUES)
@example({"\uffff": 1, "\U00010000": 2})
@example({"": 1, "é": 2, "z": 3})
@example("".join(map(chr, range(0x100))))
@example([2**52 - 0.5, 0.0001, 0.00001, 100.0])
@example(enum.IntEnum("Number", "ONE").ONE)
@example({enum.StrEnum("Word", "ONE").ONE: 1})
def test_agrees_with_the_reference_encoder(value):
    assert outcome(canonical, value) == outcome(rfc8785.dumps, value)


@pytest.mark.parametrize(
    "value", [float("nan"), float("inf"), 2**53, "\ud800", {"\ud800": 1}, {1: 1}, {None: 1}, b"x", {1}]
)
def test_refuses_what_has_no_canonical_form(value):
    with pytest.raises(ValueError):
        canonical([value])


def test_ordinary_documents_take_the_fast_path(monkeypatch):
    monkeypatch.delattr(rfc8785, "dumps")
    assert (
        canonical({"b": [1, 0.5, None], "é": True, "a": "😀"})
        == '{"a":"😀","b":[1,0.5,null],"é":true}'.encode()
    )


def test_digest_is_sha256_of_the_canonical_form():
    assert digest({"b": 1.0, "a": 2}) == hashlib.sha256(b'{"a":2,"b":1}').hexdigest()
