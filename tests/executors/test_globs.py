import re

from hypothesis import given
from hypothesis import strategies as st

from melra_executors.globs import glob_matches


@given(st.text("ab/*?.", max_size=6), st.text("ab/?.", max_size=6))
def test_a_glob_is_anchored_and_has_only_stars(pattern, text):
    expression = ".*".join(map(re.escape, pattern.split("*")))
    assert glob_matches(pattern, text) == bool(re.fullmatch(expression, text))
    assert glob_matches(pattern, pattern.replace("*", text))


def test_the_two_ends_of_a_glob_cannot_share_characters():
    assert not glob_matches("ab*ba", "aba")
    assert glob_matches("ab*ba", "abba")
