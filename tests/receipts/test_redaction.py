import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from melra.receipts.redaction import redact, redact_text

FIELD = "[REDACTED_SENSITIVE_FIELD]"
ARG = "[REDACTED_SENSITIVE_ARG]"
BODY = "a1B2" * 9
PEM_BEGIN, PEM_END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))
TOKENS = [
    ("github_token", "gh" + "p_" + BODY),
    ("github_token", "gh" + "s_" + BODY),
    ("github_token", "github" + "_pat_" + BODY),
    ("slack_token", "xo" + "xb-1234-" + BODY),
    ("api_key", "s" + "k-" + BODY),
    ("api_key", "s" + "k-ant-api03-x_" + BODY),
    ("api_key", "s" + "k_live_" + BODY),
    ("api_key", "AI" + "za" + BODY),
    ("api_key", "gl" + "pat-" + BODY),
    ("api_key", "np" + "m_" + BODY),
    ("aws_key_id", "AK" + "IA" + "A1B2" * 4),
    ("jwt", ".".join(["ey" + "J" + BODY] * 3)),
    ("private_key", f"{PEM_BEGIN}\n{BODY}\n{PEM_END}"),
]


@pytest.mark.parametrize(
    "key",
    [
        *(
            "authorization",
            "constraints",
            "content",
            "cookie",
            "env",
            "goal",
            "header",
            "headers",
            "password",
        ),
        *("passwd", "pass", "secret", "stdout", "stderr", "text", "token", "value", "values", "input", "old"),
        *("new", "apiKey", "API_KEY", "api key", "X-Api-Key", "accessToken", "client_secret", "Set-Cookie"),
    ],
)
def test_sensitive_keys_lose_their_values_at_any_depth(key):
    assert redact({"a": [{key: {"x": 1}}]}) == ({"a": [{key: FIELD}]}, ["sensitive_field"])


@pytest.mark.parametrize(
    "key",
    [
        "sha256",
        "path",
        "maxOutputChars",
        "passed",
        "inputDigest",
        "sortKey",
        "key",
        "statusText",
        "tokens",
    ],
)
def test_other_keys_keep_theirs(key):
    assert redact({key: "x"}) == ({key: "x"}, [])


@pytest.mark.parametrize(("label", "token"), TOKENS)
def test_known_tokens_go_wherever_they_are(label, token):
    marker = f"[REDACTED_{label.upper()}]"
    assert redact_text(f"got {token}, twice {token}") == f"got {marker}, twice {marker}"
    assert redact({"error": [token]}) == ({"error": [marker]}, [label])
    assert list(redact({token: 1})[0]) == [marker]
    assert redact({"args": ["echo", token]}) == ({"args": ["echo", ARG]}, ["sensitive_arg"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("password=hunter2 next", "password=[REDACTED_PASSWORD] next"),
        ("DB_PASSWORD: 'two words' next", "DB_PASSWORD: '[REDACTED_PASSWORD]' next"),
        (r'{"api_key": "a\"b c", "n": 1}', '{"api_key": "[REDACTED_PASSWORD]", "n": 1}'),
        ("password=[REDACTED_JWT]hunter2", "password=[REDACTED_PASSWORD]"),
        ("sent Bearer abc123def456.", "sent Bearer [REDACTED_BEARER_TOKEN]"),
        ("Authorization: Basic dXNlcg==", "Authorization: Basic [REDACTED_AUTHORIZATION]"),
        ("Cookie: a=1; b=2\nnext", "Cookie: [REDACTED_COOKIE]\nnext"),
        ("postgres://me:p@ss@db/x", "postgres://[REDACTED_URL_CREDENTIALS]@db/x"),
        ("https://opaque@example.test/", "https://[REDACTED_URL_CREDENTIALS]@example.test/"),
        (f"cut {PEM_BEGIN}\n{BODY}", "cut [REDACTED_PRIVATE_KEY]"),
    ],
)
def test_credentials_in_text_go_and_their_context_stays(text, expected):
    assert redact_text(text) == expected
    assert redact([text])[0] == [expected]
    assert redact([expected]) == ([expected], [])


@pytest.mark.parametrize(
    "text",
    [
        "src/auth/token.py",
        "data/token=abc/part-0.parquet",
        "docs/sk-learn-notes-for-the-whole-team.md",
        "task-" + "0123456789abcdef" * 2,
        "node_modules/@scope/pkg@1.0.0/secret_key.js",
        "ssh://git@example.test/repo.git",
        "http://localhost:8080/@scope",
        "2026-10-14T05:35:24.666Z",
        "The API uses Bearer authentication.",
        "if token == other",
        "PWD=/home/me",
    ],
)
def test_ordinary_text_is_untouched(text):
    assert redact({"path": text, "args": [text]}) == ({"path": text, "args": [text]}, [])


@settings(derandomize=True, database=None, deadline=None)
@given(st.uuids().map(str), st.binary(min_size=32, max_size=32).map(bytes.hex))
def test_ids_and_hashes_are_untouched(identifier, sha256):
    value = {"id": identifier, "sha256": sha256, "args": [identifier, sha256]}
    assert redact(value) == (value, [])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--token", "x", "push"], ["--token", ARG, "push"]),
        (["--client-secret", "x"], ["--client-secret", ARG]),
        (["--password=x y"], [f"--password={ARG}"]),
        (["-H", "Authorization: Custom x"], ["-H", f"Authorization: {ARG}"]),
        (["--header=X-Api-Key: x y"], [f"--header=X-Api-Key: {ARG}"]),
        (["clone", "https://me:x@example.test/r"], ["clone", f"https://{ARG}@example.test/r"]),
        (["https://example.test/?sig=x&page=2"], [f"https://example.test/?sig={ARG}&page=2"]),
        (["NAME_TOKEN=x", "make"], [f"NAME_TOKEN={ARG}", "make"]),
        (["-u", "me:x"], ["-u", f"me:{ARG}"]),
        (["-c", "a --token x && b -u me:x"], ["-c", f"a --token {ARG} && b -u me:{ARG}"]),
        (["-c", "curl -H 'Authorization: x y' z"], ["-c", f"curl -H 'Authorization: {ARG}' z"]),
    ],
)
def test_arguments_lose_only_their_credentials(words, expected):
    assert redact({"args": words}) == ({"args": expected}, ["sensitive_arg"])
    assert redact({"args": expected}) == ({"args": expected}, [])


def test_harmless_arguments_stay():
    words = ["--token-file", "t", "--no-password", "db", "--bypass", "x", "-u", "1000:1000", "-p", "dir", 3]
    assert redact({"args": words}) == ({"args": words}, [])


@pytest.mark.parametrize("tail", ["?a=1#b", "#b?a=1"])
def test_a_url_loses_query_and_fragment(tail):
    bare = {"url": "https://example.test/p"}
    assert redact({"url": bare["url"] + tail}) == (bare, ["url_query"])
    assert redact(bare) == (bare, [])


def test_the_result_is_a_deep_copy_with_sorted_distinct_labels():
    value = {"text": "a", "goal": "b", "list": [{"n": 1}], "error": TOKENS[0][1]}
    original = copy.deepcopy(value)
    redacted, labels = redact(value)
    redacted["list"][0]["n"] = 2
    assert value == original
    assert labels == ["github_token", "sensitive_field"]


def test_endless_nesting_is_cut():
    value = []
    for _ in range(5000):
        value = [value]
    redacted, labels = redact(value)
    assert json.dumps(redacted) == "[" * 64 + '"[REDACTED_DEEP_NESTING]"' + "]" * 64
    assert labels == ["deep_nesting"]


@pytest.mark.parametrize("unit", ["-", "sk-", "-eyJ", "://a:", "token ", "-----BEGIN ", "cookie:", "-u 1"])
def test_a_token_is_found_after_a_hostile_megabyte(unit):
    # A quadratic pattern would run into the suite's timeout here.
    text = unit * (1_000_000 // len(unit)) + " @ = " + TOKENS[0][1]
    assert BODY not in redact({"args": [text]})[0]["args"][0]
