import pytest

from reconciler.model.errors import LockstepError
from reconciler.model.label_query import parse_selector

LABELS = {"team": "shop", "example.com/env": "dev", "blank": ""}


def test_a_selector_means_what_it_does_to_kubectl():
    matching = ["", "team=shop", "team == shop,!tier", "example.com/env in (dev, test),team", "tier!=db", "blank="]
    others = ["team=", "team!=shop", "tier", "!team", "team notin (a,shop)", "team=shop,tier=db"]

    assert [text for text in matching + others if parse_selector(text).matches(LABELS)] == matching


@pytest.mark.parametrize("text", ["=a", "a=b,", "a in b", "a=(b)", "a b"])
def test_a_malformed_selector_is_refused(text):
    with pytest.raises(LockstepError, match="not a label selector"):
        parse_selector(text)
