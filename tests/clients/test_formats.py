"""Files as people save them: what goes in, where it goes, and that nothing else moves."""

import difflib
import json
import tomllib
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from melra.clients.formats.document import Document
from melra.contract.documents import decode_text, parse_document
from melra.contract.errors import MelraError
from tests.support.site import MELRA

HAND_KEPT = {
    "gemini": """\
// Settings, Zoë's ☃ 😀
{
\t"theme":   "dark", /* not "light" } */
\t"mcpServers": {
\t\t"zebra": {"command": "z", "args": ["https://example.com//x", "a,]"]},
\t\t"apple": {"command": "a", "timeout": 1.50e3}, // the last
\t},
\t"accent": "\\u00e9",
}
""",
    "codex": """\
#:schema config.json
model   = 'o3'   # Zoë's ☃ 😀
notes = \"\"\"
[mcp_servers.melra]
\"\"\"
since = 1979-05-27 07:32:00Z

[mcp_servers.zebra]
  args = [
    "]", # not the end
  ]

# Projects
[projects."/a.b"]
trust_level = "trusted"
""",
    "hermes": """\
---
# Zoë's ☃ 😀
base: &base {timeout:   5}
mcp_servers:   # servers
    zebra:
        <<: *base
        args:
        - 'z'
        prompt: |
            mcp_servers:
              melra: no

# The model
model: yes
...
""",
}
ALIASES_OF_ALIASES = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 99}]\n" for n in range(5))
WAYS_TO_SAVE = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "blank-lines": lambda text: f"\n\n{text}\n\n".encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be-unmarked": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
}


def read_independently(name, content):
    if name == "gemini":
        return parse_document(content, what="config", source=name)
    return (tomllib.loads if name == "codex" else YAML(typ="safe").load)(decode_text(content))


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("name", HAND_KEPT)
def test_only_lines_are_added_however_the_file_was_saved(desk, name, way):
    original = WAYS_TO_SAVE[way](HAND_KEPT[name])
    path = desk.put(name, original)
    desk.install(name)
    written = path.read_bytes()

    data = read_independently(name, written)
    assert data["mcpServers" if name == "gemini" else "mcp_servers"].pop("melra")["command"] == MELRA
    assert data == read_independently(name, original)
    before, after = (decode_text(each).splitlines(keepends=True) for each in (original, written))
    assert [tag for tag, *_ in difflib.SequenceMatcher(None, before, after).get_opcodes()] == [
        *("equal", "insert", "equal")
    ]
    assert written[:4] == original[:4]
    assert len({line.endswith("\r\n") for line in after[:-1]}) == 1

    assert desk.install(name) == {}
    desk.remove(name)
    assert path.read_bytes() == original


def test_installing_twice_among_unsorted_keys_adds_our_entry_once(desk):
    template = (
        '{\n    "zulu": 1,\n    "mcpServers": {\n        "yak": {"b": 1,"a": 2}%s\n    },\n    "alfa": 2\n}'
    )
    path = desk.put("claude-code", template % "")
    desk.install("claude-code")
    desk.install("claude-code")
    ours = f""",
        "melra": {{
            "command": "{MELRA}",
            "args": [
                "serve"
            ],
            "env": {{
                "MELRA_HARNESS_TOOLS": "1"
            }}
        }}"""
    assert path.read_text() == template % ours
    assert sorted(each.name for each in desk.project.iterdir()) == [".mcp.json", ".mcp.json.bak"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, blank) for name in (*HAND_KEPT, "openclaw") for blank in (b"", b" \n", b"\xef\xbb\xbf")),
        ("gemini", b"// nothing yet"),
        ("gemini", b"{ }"),
        ("gemini", b'{"mcpServers": null}'),
        ("gemini", b'{\r  "a": 1 // one\r}\r\x1a'),
        ("gemini", b'{"a": "caf\xe9", "mcpServers": { }} // caf\xe9'),
        ("gemini", b'{"a": 1, "a": 2}'),
        pytest.param("gemini", b'{"a":' * 128 + b"1" + b"}" * 128, id="as deep as may be"),
        ("openclaw", b"{a: +.5, b: 0xF, c: NaN, 'd': 'it\\'s \\\n}', mcp: {servers: {x: {},},},}"),
        ("codex", b"# nothing yet"),
        ("codex", b"[mcp_servers]\nmelra = { command = 'old', env = { A = '1' } }\n"),
        ("codex", b"[mcp_servers.melra]\nenv.A = '1'\ncommand = 'old' # caf\xe9\n"),
        ("codex", b"[mcp_servers.melra.env]\nA = '1'\n"),
        ("hermes", b"# nothing yet"),
        ("hermes", b"---\n"),
        ("hermes", b"{}\n"),
        ("hermes", b"mcp_servers: ~\n"),
        ("hermes", b"mcp_servers:\n  melra:\n    command: npx\n    args:\n    - -y\n    - x\n    env:\n"),
        ("continue", b"name: Mine\nmcpServers:\n- name: other\n  command: x\n"),
    ],
)
def test_odd_files_take_the_entry_and_give_it_back(desk, name, content):
    path = desk.put(name, content)
    desk.install(name, builtin_off=True)
    state = desk.state(name)
    assert (state.configured, state.problem) == (True, None)
    assert desk.install(name, builtin_off=True) == {}
    desk.remove(name)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("syntax", "before", "after"),
    [
        ("json", '{"s": {"a": 1}}', '{"s": {"a": 1, "m": {"k": 1}}}'),
        ("json", '{"s": {}}', '{"s": {"m": {"k": 1}}}'),
        ("json", '{\n "s": {}\n}', '{\n "s": {\n  "m": {\n   "k": 1\n  }\n }\n}'),
        ("json", '{\n "a": 1 // one\n}', '{\n "a": 1, // one\n "s": {\n  "m": {\n   "k": 1\n  }\n }\n}'),
        ("json5", "{s: {a: 1,},}", '{s: {a: 1, "m": {"k": 1},},}'),
        ("toml", "a = 1", "a = 1\n\n[s.m]\nk = 1"),
        ("toml", "s.a.b = 1\nz = 2\n", "s.a.b = 1\nz = 2\n\n[s.m]\nk = 1\n"),
        ("toml", "s = { a = 1 } # one\n", "s = { a = 1, m = { k = 1 } } # one\n"),
        ("toml", "[s.a]\n\n# On z\n[z]\n", "[s.a]\n\n[s.m]\nk = 1\n\n# On z\n[z]\n"),
        ("yaml", "s: # none\nz: 1\n", "s: # none\n  m:\n    k: 1\nz: 1\n"),
        ("yaml", "s: {} # none\n", "s: # none\n  m:\n    k: 1\n"),
        ("yaml", "s: {a: 1}\n", 's: {a: 1, "m": {"k": 1}}\n'),
        ("yaml", "s:\n   a:\n\n# On z\nz: 1\n", "s:\n   a:\n   m:\n      k: 1\n\n# On z\nz: 1\n"),
    ],
)
def test_an_addition_follows_the_files_own_style(syntax, before, after):
    old = Document.parse(Path("config"), syntax, before.encode())
    new = old.holding({**old.data, "s": {**(old.data.get("s") or {}), "m": {"k": 1}}})
    assert new.text == after
    assert new.holding(old.data).text == before


@pytest.mark.parametrize("name", HAND_KEPT)
def test_an_awkward_path_is_written_so_that_it_reads_back(desk, name):
    desk.program = Path("/a b/\"c\" 'd' \\e #f: é😀/melra")
    desk.install(name)
    [servers] = read_independently(name, desk.config(name).read_bytes()).values()
    assert servers["melra"]["command"] == str(desk.program)


@pytest.mark.parametrize(
    ("name", "content", "code", "said"),
    [
        ("gemini", '{\r\n"a": 1\r\n"b": 2}', "malformed", "line 3: expected a comma or }"),
        ("gemini", "{\n'a': 1}", "malformed", "line 2: expected a key in double quotes"),
        ("gemini", '{\n"a": "C:\\Users"}', "malformed", "line 2: this string has"),
        ("gemini", '{\n"a": 1,\n\n', "malformed", "line 2: expected a key"),
        ("gemini", "{}\n/* open", "malformed", "line 2: expected the end of the file, but found a comment"),
        ("gemini", "[]", "malformed", "line 1"),
        ("gemini", "[" * 5000, "malformed", "nested too deeply"),
        ("gemini", "{}\n".encode("utf-16") + b"x", "malformed", "line 2: this is not UTF-16-LE"),
        ("gemini", '{"mcpServers": []}', "unexpected", "`mcpServers` is not a table of keys"),
        ("codex", "mcp_servers.melra.url = 'http://localhost'", "unexpected", "a running server"),
        ("codex", "a = 1\nb = \n", "malformed", "line 2"),
        ("codex", 'a = 1\nb = """\n', "malformed", "line 2"),
        ("hermes", "a: 1\nb: c: d\n", "malformed", "line 2"),
        ("hermes", "a: secret\na: secret\n", "malformed", 'line 2: found duplicate key "a".'),
        ("hermes", "a: 1\nb: \x07\n", "malformed", "line 2"),
        ("hermes", '"\\ud800\\e": 1\n"\\ud800\\e": 2', "malformed", 'key "\\ud800\\u001b"'),
        *(
            ("hermes", text, "malformed", "in a value")
            for text in ("a: !!bool x", 'a: !!int ""', "? [[a]]\n: 1", 'a: "\\UFFFFFFFF"', "%YAML 1.5\n---\n")
        ),
        ("hermes", "a: &a [*a]", "malformed", "nested too deeply"),
        ("hermes", ALIASES_OF_ALIASES, "malformed", "repeats too much"),
        ("gemini", '{"a":' * 129 + "1" + "}" * 129, "malformed", "nested too deeply"),
        ("codex", "a" + ".a" * 600 + " = 1", "malformed", "nested too deeply"),
        ("hermes", "mcp_servers:\n  melra:\n    command: {2001-01-01: 1}", "unexpected", "not be put back"),
        ("hermes", "mcp_servers:\n  melra:\n    command: {1: 2}", "unexpected", "not be put back"),
        ("hermes", "mcp_servers: &s\n  a: 1\ncopy: *s\n", "uneditable", "would alter more"),
        ("hermes", "all: &s\n  a: 1\nmcp_servers: *s\n", "uneditable", "would alter more"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_changed_safely_is_left_alone(desk, name, content, code, said):
    path = desk.put(name, content)
    before = desk.everything()
    with pytest.raises(MelraError) as raised:
        desk.install(name)
    assert raised.value.code == f"client_config_{code}"
    assert str(path) in raised.value.cause
    assert said in raised.value.cause
    assert desk.everything() == before


def test_json5_means_what_its_specification_says():
    text = r"""{$a: .5, b_: 5., c: -0x1F, 'd"': '\x41\u00e9\n\'\q\
!', e: [+1, -Infinity,],}"""
    assert json.dumps(Document.parse(Path("config"), "json5", text.encode()).data) == json.dumps(
        {"$a": 0.5, "b_": 5.0, "c": -31, 'd"': "Aé\n'q!", "e": [1, float("-inf")]}
    )
