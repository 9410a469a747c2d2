"""What a credential looks like in free text and in a command's arguments.

Every pattern takes linear time: an unbounded repeat either cannot fail once it has begun, or runs over
characters among which no other attempt can begin.
"""

import re
from dataclasses import dataclass
from typing import Final


@dataclass(frozen=True, slots=True)
class Rule:
    label: str
    # Every match holds one of these, ignoring case. Looking for them is far cheaper than the pattern.
    hints: tuple[str, ...]
    # Group 1, if there is one, is context that stays; the rest of the match goes.
    pattern: re.Pattern[str]


def _rule(label: str, hints: str, secret: str, *, after: str = "") -> Rule:
    pattern = re.compile(f"((?i:{after}))(?:{secret})" if after else f"(?:{secret})", re.ASCII | re.DOTALL)
    return Rule(label, tuple(hints.split()), pattern)


# How the name of a credential ends: accessToken, client_secret, PGPASSWORD, X-Api-Key.
CREDENTIAL_NAME: Final = (
    r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|private|secret|signing|payload)[-_]?key)"
)

_CREDENTIAL_HINTS: Final = "passw passphrase secret token key"
_WORD_START: Final = r"(?<![A-Za-z0-9])"
_NOT_YET_REDACTED: Final = r"""(?!\[REDACTED_[A-Z_]{1,40}\](?:["'\s]|\Z))"""
# What follows an optional opening quote: up to the closing quote, or else one word.
_VALUE: Final = _NOT_YET_REDACTED + r"""(?:(?<=")(?:[^"\\\n]|\\.)+|(?<=')[^'\n]+|(?<!["'])[^\s"'=:]\S*)"""

_ARGUMENT_NAME: Final = rf"(?:{CREDENTIAL_NAME}|(?<![a-z])(?:pass|auth|bearer|cookie|authorization))"
_CREDENTIAL_FLAG: Final = rf"-(?!-?no-)[\w.-]{{0,40}}{_ARGUMENT_NAME}"
_USER: Final = r"(?!\d+:\d+(?!\S))[^\s:]*:(?!//)"  # 1000:1000 is a uid and a gid

TEXT_RULES: Final = (
    # A key whose end was cut off is still a key.
    _rule(
        "private_key",
        "-----begin",
        r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----.*?(?:-----END [A-Z0-9 ]{1,50}-----|\Z)",
    ),
    _rule("url_credentials", "@", r"""[^\s/:"']*:[^\s/"']*(?=@)""", after="://"),
    _rule("url_credentials", "@", r"""(?!\[REDACTED_[A-Z_]{1,40}\]@)[^\s/?#"']+(?=@)""", after="https?://"),
    _rule("github_token", "ghp_ gho_ ghu_ ghs_ ghr_ _pat_", r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}"),
    _rule("slack_token", "xox xapp-", r"(?:xox[a-z]|xapp-\d)-[A-Za-z0-9-]{10,}"),
    # The long unbroken run tells a key from a name such as sk-learn-notes.
    _rule("api_key", "sk-", _WORD_START + r"sk-(?:[A-Za-z0-9]{0,15}[-_]){0,12}[A-Za-z0-9]{16}[\w-]*"),
    _rule(
        "api_key",
        "k_live_ k_test_ npm_ hf_",
        _WORD_START + r"(?:[sr]k_(?:live|test)_\w{16,}|(?:npm|hf)_[A-Za-z0-9]{34,})",
    ),
    _rule("api_key", "aiza glpat- pypi-", _WORD_START + r"(?:AIza|glpat-|pypi-AgE)[\w-]{20,}"),
    _rule("aws_key_id", "akia asia", _WORD_START + r"A[KS]IA[A-Z0-9]{16}(?![A-Z0-9])"),
    _rule("jwt", "eyj", r"(?<![\w-])eyJ[\w-]{5,}\.[\w-]{2,}\.[\w-]*"),
    # One short word after "Bearer" is prose.
    _rule(
        "bearer_token",
        "bearer",
        r"(?![A-Za-z][a-z]{0,14}\.?(?![\w.~+/=-]))[\w.~+/=-]{8,}",
        after=r"\bbearer[ \t]+",
    ),
    _rule(
        "authorization",
        "authorization",
        r"[\w.~+/=-]+",
        after=r"""authorization["']?[ \t]*[:=][ \t]*["']?(?:basic|bearer|token)[ \t]+""",
    ),
    _rule("cookie", "cookie", r"[\w.-]+=[^\r\n']*", after=r"cookie:[ \t]*"),
    # After a slash the name is part of a path.
    _rule(
        "password",
        _CREDENTIAL_HINTS + " _pass pwd",
        _VALUE,
        after=rf"""(?:(?<!/){CREDENTIAL_NAME}|_pass|[_;]pwd)["']?[ \t]*[=:][ \t]*["']?""",
    ),
    # A whole command line, which agents send where a program's name belongs, and refusals then quote.
    _rule(
        "sensitive_arg",
        _CREDENTIAL_HINTS + " pass -auth -bearer -cookie",
        _VALUE,
        after=rf"""[ \t]{_CREDENTIAL_FLAG}(?:=|[ \t]+)["']?""",
    ),
    _rule("sensitive_arg", "-u", r"""[^\s"']+""", after=rf"[ \t](?:-u[ \t]+|--user(?:=|[ \t]+)){_USER}"),
)

# Flags whose value is the next word.
CREDENTIAL_FLAG: Final = re.compile(_CREDENTIAL_FLAG, re.ASCII | re.IGNORECASE)
USER_FLAGS: Final = frozenset({"-u", "--user", "--proxy-user"})
USER_AND_PASSWORD: Final = _rule("sensitive_arg", ":", ".+", after=rf"\A{_USER}")

# An argument may be a whole shell script, so these look for flags and headers inside one word too.
ARGUMENT_RULES: Final = (
    _rule("sensitive_arg", "=", ".+", after=rf"\A[\w.-]{{0,80}}{_ARGUMENT_NAME}="),
    _rule(
        "sensitive_arg",
        ":",
        ".+",
        after=rf"\A(?:-H|--header=)?[\w-]{{0,40}}(?:{CREDENTIAL_NAME}|authorization|cookie):[ \t]*",
    ),
    _rule("sensitive_arg", ":", r"""[^\s"'][^\r\n"']*""", after=r"authorization:[ \t]*"),
    _rule("sensitive_arg", "-", _VALUE, after=rf"""(?<!\S){_CREDENTIAL_FLAG}(?:=|[ \t]+)["']?"""),
    _rule(
        "sensitive_arg",
        ":",
        r"""[^\s"']+""",
        after=rf"(?<!\S)(?:-u[ \t]+|--(?:proxy-)?user(?:=|[ \t]+)){_USER}",
    ),
    _rule("sensitive_arg", "=", r"""[^\s&#"']+""", after=r"[?&](?:key|auth|sig|(?:x-amz-)?signature)="),
    *TEXT_RULES,
)
