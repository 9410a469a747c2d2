import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from melra.contract.canonical import canonical
from melra.contract.documents import (
    MAX_DEPTH,
    MAX_DOCUMENT_BYTES,
    decode_text,
    parse_document,
    read_document,
)
from melra.contract.errors import MelraError

CLEAN = '{\n  "goal": "Größe 😀",\n  "args": [1, 2]\n}'
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
quick = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def parse(text):
    return parse_document(text if isinstance(text, bytes) else text.encode(), what="policy", source="p.json")


def refusal(text):
    with pytest.raises(MelraError) as caught:
        parse(text)
    return caught.value


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_every_unicode_encoding_decodes(encoding, mark):
    assert decode_text((mark + CLEAN).encode(encoding)) == CLEAN


@pytest.mark.parametrize("data", [CLEAN[:16].encode("cp1252"), b"\xff\xfe{", b"\xff\xfe\x00\xd8a\x00"])
def test_other_bytes_do_not_decode(data):
    with pytest.raises(UnicodeDecodeError):
        decode_text(data)
    assert refusal(data).fix == "Save it as UTF-8."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("ending", ["", "\n\n \n", "\n\x1a"])
def test_the_editor_makes_no_difference(encoding, newline, ending):
    text = f"// note\n{CLEAN}{ending}".replace("\n", newline)
    assert parse(text.encode(encoding)) == json.loads(CLEAN)


def test_comments_and_trailing_commas_are_accepted_but_not_inside_strings():
    text = '/* a " [ */ {"url": "http://x/*y*/,]", // it\'s "\n "list": [1, /* z */ ], "q": "\\"//",\n}'
    assert parse(text) == {"url": "http://x/*y*/,]", "list": [1], "q": '"//'}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_positions_count_comments(newline):
    text = '/* one\ntwo */ {\n/* x */ "a": ?}'.replace("\n", newline)
    assert "p.json has a fault at line 3, column 14" in refusal(text).cause


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("{“a”: 1}", "smart quotes"),
        ('{"a”: "b"}', "smart quotes"),
        ('{"a": "b”,\n"c": 1}', "smart quotes"),
        ('{"a": "say “hi”" "b": 1}', "missing comma"),
        ("{'a': 1}", "single quotes"),
        ('{"a":\xa01}', "no-break space"),
        ('{\u200b"a": 1}', "invisible"),
        (r'{"a": "C:\Users"}', "backslash"),
        (r'{"a": "C:\users"}', "backslash"),
        ('{"a": True}', "lower case"),
        ("# note\n{}", "with //"),
        ('{"a": [1', "cut short"),
        ("{} /* open", "never closed"),
        ('{"a": [,]}', "line 1, column 8"),
        ('{"a": [1,,]}', "line 1"),
        ("{} {}", "extra data"),
        ('{"a": {"b": 1,\n"\\u0062": 2}}', 'line 2, column 1: the key "b" appears twice'),
        ('{"a": NaN}', "column 7"),
        ('{"a": -Infinity}', "finite"),
        ('{"a": 1e999}', "finite"),
        ('{"a": 9007199254740992}', "9007199254740991"),
        pytest.param('{"a": ' + "9" * 10_000 + "}", "finite", id="huge"),
        (r'{"a": "\ud800"}', "surrogate"),
        (r'{"\udc00": 1}', "surrogate"),
        ("", "empty"),
        ("\ufeff // nothing\n", "empty"),
        ("[]", "not a JSON object"),
        ("null", "not a JSON object"),
    ],
)
def test_a_malformed_document_is_explained(text, advice):
    error = refusal(text)
    assert error.code == "policy_malformed"
    assert advice in error.advice


def test_values_at_the_edge_are_accepted():
    text = r'{"a": {"a": "a"}, "b": [{"a": -9007199254740991}, {"a": 1e308}], "c": "\ud83d\ude00 NaN"}'
    assert parse(text) == json.loads(text)


def test_depth_is_limited():
    def nested(depth):
        return '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert "a" in parse(nested(MAX_DEPTH))
    assert parse(json.dumps({"a": "[" * 100})) == {"a": "[" * 100}
    assert refusal(nested(MAX_DEPTH + 1)).code == "policy_too_deep"
    assert refusal("[" * 1_000_000).code == "policy_too_deep"


def test_size_is_limited():
    assert parse("{}".ljust(MAX_DOCUMENT_BYTES)) == {}
    assert refusal("{}".ljust(MAX_DOCUMENT_BYTES + 1)).code == "policy_too_large"


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("absent.json", "request_not_found"),
        (".", "request_unreadable"),
        ("a\0b", "request_unreadable"),
        ("/dev/zero", "request_too_large"),
    ],
)
def test_a_bad_path_is_named(tmp_path, name, code):
    with pytest.raises(MelraError) as caught:
        read_document(tmp_path / name, what="request")
    assert caught.value.code == code
    assert str(tmp_path / name) in caught.value.cause


def test_a_pipe_can_be_read():
    reader, writer = os.pipe()
    os.write(writer, CLEAN.encode())
    os.close(writer)
    try:
        assert read_document(Path(f"/dev/fd/{reader}"), what="request") == json.loads(CLEAN)
    finally:
        os.close(reader)


awkward_text = st.text('/*"\\,:[]{}\n\r\x1a aé😀', max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-99, 99) | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=8,
)


@quick
@given(st.dictionaries(awkward_text, values, max_size=3), st.sampled_from(ENCODINGS))
def test_plain_json_keeps_its_meaning(document, encoding):
    assert parse(json.dumps(document, ensure_ascii=False, indent=1).encode(encoding)) == document


@quick
@given(st.binary(max_size=20) | awkward_text.map(lambda text: f'{{"a":{text}}}'.encode()))
def test_any_bytes_give_a_hashable_object_or_a_coded_error(data):
    try:
        assert canonical(parse(data)).startswith(b"{")
    except MelraError as error:
        assert error.code == "policy_malformed"
