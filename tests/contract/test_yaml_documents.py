"""YAML gives the JSON object that a reader would expect, or a fault with its line."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from melra.contract.documents import MAX_DEPTH, MAX_DOCUMENT_BYTES
from melra.contract.errors import MelraError
from melra.contract.yaml_documents import parse_yaml_document


def parse(text):
    return parse_yaml_document(text if isinstance(text, bytes) else text.encode(), what="it", source="a.yaml")


def refusal(text):
    with pytest.raises(MelraError) as caught:
        parse(text)
    return caught.value


@pytest.mark.parametrize(
    "text",
    [
        "no",
        "yes",
        "on",
        "OFF",
        "y",
        "2026-10-14",
        "2026-10-14T05:35:24Z",
        "12:30",
        "1.0.0",
        "0644",
        "1_000",
        "=",
    ],
)
def test_what_yaml_1_1_would_turn_into_something_else_stays_text(text):
    assert parse(f"{text}: {text}") == {text: text}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(("true", True), ("FALSE", False), ("~", None), ("", None), ("-3", -3), ("5000.0", 5000)),
        *(("1.5", 1.5), ("1e3", 1000), ("0x1f", 31), ("0o17", 15), ("'1'", "1"), ("!!str true", "true")),
        *((r'"\ud83d\ude00"', "😀"), ("|\n  a\n   b", "a\n b\n"), (">-\n  a\n  b", "a b")),
        ("|\n  %YAML 1.1", "%YAML 1.1\n"),
    ],
)
def test_scalars_have_their_type(text, value):
    found = parse(f"a: {text}")["a"]
    assert (found, type(found)) == (value, type(value))


def test_aliases_and_merges_are_written_out():
    text = "a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc: *a\nd: {y: 3, <<: [*a, *b]}\ne: {'<<': 1}"
    found = parse(text)
    assert (found["c"], found["d"], found["e"]) == ({"x": 1, "y": 1}, {"x": 1, "y": 3, "z": 2}, {"<<": 1})


CLEAN = "# A note\nname: naïve 😀\ncontent: |\n  one\n  two\n"
FORMS = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "UTF-16 from PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian with no BOM": CLEAN.encode("utf-16-be"),
    "no last line end": CLEAN.rstrip().encode(),
    "Ctrl-Z": f"{CLEAN}\x1a".encode(),
    "markers": f"%YAML 1.2\n---\n{CLEAN}...\n".encode(),
    "a marker at the end": f"{CLEAN}---\n".encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_the_same_however_it_was_saved(form):
    assert parse(FORMS[form]) == {"name": "naïve 😀", "content": "one\ntwo\n"}


FAULTS = {
    "a key twice": ("a: 1\nb: 2\n'a': 3", 3, "appears twice"),
    "a tag": ("a: 1\nb: !!python/object/apply:os.getcwd []", 2, "is a tag"),
    "a second document": ("a: 1\n---\nb: 2", 3, "second document"),
    "an unknown alias": ("a: 1\nb: *.txt", 2, "put it in quotes"),
    "an alias of itself": ("a: &a\n  - *a", 2, "anchor"),
    "bare braces": ("a: 1\nb: {{x}}", 2, "in quotes"),
    "a no-break space": ("a:\xa01\nb:\xa02\nc:\n  - d", 1, "no-break"),
    "a code fence": ("```yaml\na: 1\n```", 1, "fence"),
    "a tab": ("a:\n\tb: 1", 2, "spaces"),
    "a colon in text": ("a: 1\nb: note: this", 2, "quotes"),
    "no colon": ("a: 1\nb\nc: 2\n", 2, "':'"),
    "open quotes": ('a: 1\nb: "x\nc: 2\nd: 3', 2, "Close the quotes"),
    "a Windows path": ('a: 1\nb: "C:\\Users"', 2, "backslash"),
    "half a pair": ('a: 1\nb: "\\ud83d"', 2, "surrogate"),
    "no such character": ('a: 1\nb: "\\UFFFFFFFF"', 2, "escape"),
    "a control character": ("a: 1\nb: \x1b[2J", 2, "control character"),
    "a long number": (f"a: 1\nb: {'9' * 5000}", 2, "in quotes"),
    "an old version": ("%YAML 1.1\n---\na: no", 1, "1.2"),
    "a merge of text": ("a: 1\n<<: b", 2, "only mappings"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_names_its_line(case):
    text, line, said = FAULTS[case]
    error = refusal(text)
    assert error.code == "it_malformed"
    assert f"a.yaml has a fault at line {line}," in error.cause
    assert said in error.advice


@pytest.mark.parametrize("text", ["", "# only a note", "- a", "words", b"a: caf\xe9"])
def test_what_is_no_mapping_is_refused(text):
    assert refusal(text).code == "it_malformed"


def laughs(levels):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(levels))
    return "\n".join(["a0: &a0 []", *lines])


def test_aliases_cannot_multiply_past_the_size_of_a_file():
    assert len(parse(laughs(3))["a3"]) == 9
    error = refusal(laughs(30))
    assert (error.code, "line 8," in error.cause) == ("it_too_large", True)
    assert refusal("#" * (MAX_DOCUMENT_BYTES + 1)).code == "it_too_large"


def test_the_number_of_values_is_bounded(monkeypatch):
    monkeypatch.setattr("melra.contract.yaml_documents.MAX_VALUES", 5)
    assert parse("a: [1, 2]") == {"a": [1, 2]}
    assert refusal("a: [1, 2, 3]").code == "it_too_large"


def test_nesting_is_bounded_also_through_aliases():
    def nested(levels, inner=""):
        return "[" * levels + inner + "]" * levels

    assert parse(f"a: {nested(MAX_DEPTH - 1)}")
    assert refusal(f"a: {nested(MAX_DEPTH)}").code == "it_too_deep"
    assert refusal("a: " + "[" * 1_000_000).code == "it_too_deep"
    assert refusal("- " * 1_000_000).code == "it_too_deep"
    assert refusal(f"a: &a {nested(20)}\nb: {nested(20, '*a')}").code == "it_too_deep"


WORDS = st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Zl", "Zp", "Cn"]) | st.just("\n"))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


@given(VALUES)
def test_what_a_library_writes_as_yaml_or_json_reads_back(value):
    writer, written = YAML(typ="safe", pure=True), io.StringIO()
    writer.width = 1_000_000
    writer.dump({"a": value}, written)
    assert parse(written.getvalue()) == parse(json.dumps({"a": value})) == {"a": value}


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([*"a1 \n\t:-?[]{},#&*!|>'\"%@\\", "\n  ", ": ", "- ", "<<", "---"]), max_size=20)
)
def test_any_text_gives_json_or_a_refusal(parts):
    try:
        found = parse("".join(parts))
    except MelraError as error:
        assert error.code == "it_malformed"
    else:
        assert json.loads(json.dumps(found)) == found
