import fnmatch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.model.globs import matches


@pytest.mark.parametrize(
    ("pattern", "separator", "fitting", "others"),
    [
        ("*.yaml", "", ["a.yaml", "a/b.yaml", ".yaml"], ["a.yml", "a.yaml.bak"]),
        ("a/*", "/", ["a/", "a/b"], ["a/b/c"]),
        ("a/**", "/", ["a/b/c"], ["b/a/c"]),
        ("a?c", "/", ["abc"], ["a/c", "ac"]),
        ("[a-c_][!0-9]", "", ["bx", "_x"], ["dx", "b1"]),
        ("{*.yaml,env/{dev,prod}/*,}", "/", ["a.yaml", "env/prod/x", ""], ["env/test/x"]),
        (r"a\*,}", "", ["a*,}"], ["ab,}"]),
        ("", "", [""], ["a"]),
    ],
)
def test_a_pattern_matches_whole_texts(pattern, separator, fitting, others):
    assert [text for text in fitting + others if matches(pattern, text, separator=separator)] == fitting


@pytest.mark.parametrize("pattern", ["[a", "{a,b", "[]", "a\\", "{" * 5000])
def test_a_malformed_pattern_matches_nothing(pattern):
    assert not matches(pattern, pattern)
    assert not matches(pattern, "a")


def test_patterns_that_make_a_regex_backtrack_forever_finish():
    assert not matches("*a" * 50 + "b", "a" * 2000)
    assert not matches("{a,a*}" * 50 + "b", "a" * 2000)


@settings(deadline=None)
@given(
    st.lists(st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]"]), max_size=6).map("".join), st.text("abc", max_size=6)
)
def test_the_common_part_agrees_with_fnmatch(pattern, text):
    assert matches(pattern, text) == fnmatch.fnmatchcase(text, pattern)
