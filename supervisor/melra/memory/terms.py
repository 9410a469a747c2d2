"""Text into terms, the same way for a record and for a query. Nothing says which language a text is in.

| Script                                   | Terms of a word, once case and accents are folded        |
|------------------------------------------|----------------------------------------------------------|
| one that has a stemmer in `_STEMMERS`    | its stem, and its first five letters                     |
| Chinese, Japanese, Korean, Thai and kin  | each pair of letters, and each ideograph or syllable     |
| any other                                | itself, and its first five letters                       |

The first five letters stand in for a stemmer in the many languages that share a script with another.
"""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from itertools import pairwise
from typing import Final

import Stemmer

# Raise the first number with any change to the terms that a text gives. Stored indexes are then rebuilt.
VERSION: Final = f"2 snowball {Stemmer.version()} unicode {unicodedata.unidata_version}"

_MAX_WORD_CHARS: Final = 64
_START_CHARS: Final = 5
# How much a match counts that is only of a word's start, or of one ideograph.
_PARTIAL: Final = 0.3

_STEMMERS: Final = {
    script: Stemmer.Stemmer(language, 0)
    for script, language in (
        *(("LATIN", "english"), ("CYRILLIC", "russian"), ("GREEK", "greek"), ("ARABIC", "arabic")),
        *(("DEVANAGARI", "hindi"), ("TAMIL", "tamil"), ("ARMENIAN", "armenian")),
    )
}
_SYLLABIC: Final = "\u3005-\u3007\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
# Thai, Lao, Burmese, Khmer and kana: one letter alone means too little.
_ALPHABETIC: Final = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"
_UNSPACED: Final = re.compile(f"([{_SYLLABIC}{_ALPHABETIC}]+)")
_SYLLABLE: Final = re.compile(f"[{_SYLLABIC}]")
# Accents, and the vowel points that writers of Hebrew and Arabic mostly leave out. Indic vowel signs stay.
_OPTIONAL_MARK: Final = re.compile(
    "[\u0300-\u036f\u0483-\u0489\u0591-\u05c7\u0610-\u061a\u064b-\u065f\u0670\u093c\u20e3\ufe00-\ufe0f]"
)
# Normalising takes time by the square of a run of marks, so a text goes in pieces that end between words.
_PIECE: Final = re.compile(r".{1,200}\S{0,100}", re.DOTALL)
# Persian sets off a prefix or an ending with a non-joiner.
_HUMP: Final = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|\u200c")
_SPELT: Final = {
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "ħ": "h",
    "æ": "ae",
    "œ": "oe",
    "\u0131": "i",
    # The Russian stemmer needs this letter whole.
    "й": "й",
    # Arabic's stretching stroke, the letters that Persian keyboards give, and a space of no width.
    "\u0640": "",
    "\u06cc": "\u064a",
    "\u0649": "\u064a",
    "\u06a9": "\u0643",
    "\u200b": " ",
}
# They are indexed, and a query falls back on them. In other languages rarity alone does their job.
_COMMON: Final = frozenset(
    re.findall(
        r"\w+",
        """a about after all also am an and any are as at be because been before being both but by can could
        d did do does doing during each for from had has have having he her hers him his how i if in into is
        it its ll m me my of on or our re s she should so some such t than that the their them then there
        these they this those to ve was we were what when where which while who whom whose why will with
        would you your""",
    )
)


class _Folding(dict[int, str]):
    """A table for `str.translate` that fills itself. Whatever is no part of a word becomes a space."""

    def __missing__(self, point: int) -> str:
        letter = chr(point)
        category = unicodedata.category(letter)
        if category == "Cf" or (category[0] == "M" and _OPTIONAL_MARK.match(letter)):
            folded = ""
        elif category == "Nd":
            folded = str(unicodedata.digit(letter))
        elif category == "So":
            folded = f" {letter} "
        elif category[0] in "LMN":
            folded = unicodedata.normalize(
                "NFC", _OPTIONAL_MARK.sub("", unicodedata.normalize("NFD", letter))
            )
        else:
            # Not kept: there are a million of them.
            return " " if point > 0xFFFF else self.setdefault(point, " ")
        return self.setdefault(point, folded)


_FOLDING: Final = _Folding(str.maketrans(_SPELT))


def terms_of(text: str) -> tuple[Counter[str], int]:
    """How often each term occurs, and the text's length in words."""
    terms, length = Counter[str](), 0
    for word, count in Counter(_words(text)).items():
        found = _terms(word)
        for term, _ in found:
            terms[term] += count
        length += count * max(1, len(found) // 2)
    return terms, length


def weighed_terms(query: str, *, common: bool) -> dict[str, float]:
    """`common` keeps words such as "the"."""
    return {
        term: weight
        for word in _words(query)
        if common or word not in _COMMON
        for term, weight in _terms(word)
    }


def has_unspaced_script(text: str) -> bool:
    return _UNSPACED.search(text) is not None


def _words(text: str) -> list[str]:
    text = "".join(unicodedata.normalize("NFKC", piece) for piece in _PIECE.findall(text))
    words = _split(text)
    if _HUMP.search(text):
        # `maxRetries` is found as itself, and by either half.
        words += [part for word in text.split() if _HUMP.search(word) for part in _halves(word)]
    return words


def _halves(word: str) -> list[str]:
    whole = set(_split(word))
    return [part for part in _split(_HUMP.sub(" ", word)) if part not in whole]


def _split(text: str) -> list[str]:
    folded = text.casefold().translate(_FOLDING)
    return (folded if folded.isascii() else _UNSPACED.sub(r" \1 ", folded)).split()


def _terms(word: str) -> tuple[tuple[str, float], ...]:
    if word.isascii() or not _UNSPACED.match(word):
        return _of_spaced(word[:_MAX_WORD_CHARS])
    if len(word) == 1:
        return ((word, 1.0),)
    singles = [(letter, _PARTIAL) for letter in _SYLLABLE.findall(word)]
    return (*singles, *((first + second, 1.0) for first, second in pairwise(word)))


@lru_cache(maxsize=1 << 14)
def _of_spaced(word: str) -> tuple[tuple[str, float], ...]:
    stemmer = _STEMMERS.get(unicodedata.name(word[0], "").partition(" ")[0])
    stem = (stemmer and stemmer.stemWord(word)) or word
    if len(word) < _START_CHARS or any(map(str.isdigit, word)):
        return ((stem, 1.0),)
    return (stem, 1.0), (f"{word[:_START_CHARS]}*", _PARTIAL)
