"""Over generated files: installing adds our settings and no more, and removing gives back the same bytes."""

import io
import json
import tempfile
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from melra.contract.documents import decode_text, parse_document
from tests.clients.desk import Desk
from tests.support.site import MELRA

# ruamel.yaml leaves a leading colon unquoted, and cannot read that back.
WORDS = st.text("ab é😀\"'\\#/*,:{}[]=-\n", max_size=6).map(lambda word: word.lstrip(":"))
VALUES = st.recursive(
    st.booleans() | st.integers(-9, 9) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


def table(**optional):
    return st.builds(
        lambda others, known: others | known,
        st.dictionaries(WORDS, VALUES, max_size=2),
        st.fixed_dictionaries({}, optional=optional),
    ).flatmap(lambda found: st.permutations(list(found.items())).map(dict))


def configs(servers):
    entry = table(command=WORDS, args=st.lists(WORDS, max_size=3), env=table(), enabled=st.booleans())
    switches = {"features": table(shell_tool=st.booleans()), "sandbox_mode": WORDS}
    return table(**{servers: table(melra=entry)}, **switches)


def as_json(draw, value):
    def gap():
        return draw(st.sampled_from(["", " ", "\n", "\n  ", "\n\t", " // , }\n", " /* ] */ ", " \n\n"]))

    if isinstance(value, dict):
        items = [f"{json.dumps(key)}{gap()}:{gap()}{as_json(draw, each)}" for key, each in value.items()]
    elif isinstance(value, list):
        items = [as_json(draw, each) for each in value]
    else:
        return json.dumps(value, ensure_ascii=draw(st.booleans()))
    inside = ",".join(gap() + item + gap() for item in items) + ("," if items and draw(st.booleans()) else "")
    return f"{{{inside}{gap()}}}" if isinstance(value, dict) else f"[{inside}{gap()}]"


def as_toml(draw, data, header=()):
    def name(keys):
        return ".".join(key if key.isidentifier() and key.isascii() else inline(key) for key in keys)

    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{name([key])} = {inline(each)}" for key, each in value.items()) + "}"
        if isinstance(value, list):
            return "[" + draw(st.sampled_from([", ", ", # ]\n"])).join(map(inline, value)) + "]"
        return json.dumps(value, ensure_ascii=False)

    def pairs(keys, value):
        if isinstance(value, dict) and value and draw(st.booleans()):
            return "".join(pairs([*keys, key], each) for key, each in value.items())
        return f"{name(keys)} = {inline(value)}{end()}"

    def end():
        return draw(st.sampled_from(["\n", "\n\n", " # [x]\n", "\n# a = 1\n  "]))

    sections = [key for key, each in data.items() if isinstance(each, dict) and draw(st.booleans())]
    text = "".join(pairs([key], each) for key, each in data.items() if key not in sections)
    if header and (text or not sections or draw(st.booleans())):
        text = f"[{name(header)}]{end()}{text}"
    return text + "".join(as_toml(draw, data[key], (*header, key)) for key in sections)


def as_yaml(draw, data):
    writer, stream = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style = draw(st.sampled_from([False, False, None, True]))
    writer.explicit_start = writer.explicit_end = draw(st.booleans())
    writer.sort_base_mapping_type_on_output = False
    writer.width = 1000
    indent = draw(st.sampled_from([2, 4]))
    writer.indent(mapping=indent, sequence=indent, offset=indent - 2)
    writer.dump(data, stream)
    ends = st.sampled_from(["\n", "\n", " # a: 1\n", "\n\n# b: 2\n"])
    # A line that ends within quotes takes the comment as text, which is as good a test.
    return "".join(line + draw(ends) for line in stream.getvalue().splitlines())


def read_json(text):
    return parse_document(text.encode(), what="config", source="a test")


FORMATS = {
    "gemini": ("mcpServers", as_json, read_json),
    "codex": ("mcp_servers", as_toml, tomllib.loads),
    "hermes": ("mcp_servers", as_yaml, YAML(typ="safe").load),
}


def without_ours(data, servers):
    features = {key: each for key, each in data.get("features", {}).items() if len(key) < 7}
    others = {key: each for key, each in data.get(servers, {}).items() if key != "melra"}
    return {**data, servers: others, "features": features, "sandbox_mode": None}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=30)
@given(st.data())
def test_install_then_remove_gives_the_same_bytes(name, source):
    draw = source.draw
    servers, write, read = FORMATS[name]
    text = write(draw, draw(configs(servers))).replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    text = text.rstrip() if draw(st.booleans()) else text
    original = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder))
        path = desk.put(name, original)
        before = desk.everything()
        desk.install(name)
        desk.install(name, builtin_off=True)

        data = read(decode_text(path.read_bytes()))
        assert (data[servers]["melra"]["command"], data[servers]["melra"]["args"]) == (MELRA, ["serve"])
        assert without_ours(data, servers) == without_ours(read(text), servers)
        assert desk.install(name, builtin_off=True) == {}
        desk.remove(name)
        assert desk.everything() == before
