import copy

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reconciler.diff import Change, IgnoreRules, changes, mask_secret_values, normalize, respect_ignored
from reconciler.diff.manifest import LAST_APPLIED
from reconciler.diff.masking import mask_parts_of_values
from reconciler.explain.presentation import side_by_side

NAMES = st.sampled_from(["metadata", "annotations", "labels", "data", "stringData", "name", "spec", LAST_APPLIED])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=12,
)


def secret(**fields):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}} | fields


def test_normalize_sends_only_what_was_authored():
    metadata = {"name": "s", "uid": "1", "resourceVersion": "2", "annotations": None, "labels": {"a": None, "b": "1"}}
    desired = secret(metadata=metadata, status={}, type=None, data={"a": "b2xk", "b": "Yg=="}, stringData={"a": "new"})
    assert normalize(desired) == secret(metadata={"name": "s", "labels": {"b": "1"}}, data={"a": "bmV3", "b": "Yg=="})


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(NAMES, JSON))
def test_no_shape_of_manifest_crashes_or_is_changed(fields):
    desired, live = secret(**fields), secret(data={"name": "YQ=="}, spec=[{"name": "a"}])
    untouched = copy.deepcopy(desired)
    rules = IgnoreRules(("/data/name", "/spec/0/name", "/metadata/labels"))
    assert normalize(normalize(desired)) == normalize(desired)
    assert respect_ignored(desired, live, rules)["kind"] == "Secret"
    assert "YQ==" not in str([change.before for change in changes(live, desired, IgnoreRules())])
    assert desired == untouched


def test_changes_name_list_items_and_show_a_change_of_order():
    first, second = {"name": "a", "image": "1"}, {"name": "b"}
    assert changes({"pods": [first]}, {"pods": [second, first | {"image": "2"}], "status": 1}, IgnoreRules()) == [
        Change("pods[name=a].image", "1", "2"),
        Change("pods[name=b]", None, second),
    ]
    assert changes({"pods": [first, second]}, {"pods": [second, first]}, IgnoreRules())[0].path == "pods[0].image"
    assert changes({"on": True}, {"on": 1}, IgnoreRules()) == [Change("on", True, 1)]


def test_changes_of_a_secret_show_which_keys_change_and_no_value():
    annotations = {LAST_APPLIED: '{"stringData":{"a":"old value"}}', "copy": '{"a":"bmV3IHZhbHVl"}'}
    live = secret(data={"a": "b2xkIHZhbHVl", "same": "eA==", "gone": "eQ=="})
    predicted = secret(data={"a": "bmV3IHZhbHVl", "same": "eA=="}, metadata={"name": "s", "annotations": annotations})
    assert changes(live, predicted, IgnoreRules()) == [
        Change("data.a", "********", "********"),
        Change("data.gone", "********", None),
        Change("metadata.annotations.copy", None, "********"),
    ]
    assert "bmV3" not in str(changes({}, predicted, IgnoreRules()))


def test_a_diff_shows_only_the_controllers_own_annotations_of_a_secret():
    live, predicted = (
        secret(metadata={"name": "s", "annotations": {"token": f"hunter{n}", "argocd.argoproj.io/sync-wave": n}})
        for n in "12"
    )
    assert [change[1:] for change in changes(live, predicted, IgnoreRules())] == [("1", "2"), ("********",) * 2]
    before, after = side_by_side(live, predicted, IgnoreRules())
    assert "hunter" not in before + after
    assert "token: '******** (after)'" in after
    assert "sync-wave: '2'" in after.replace('"', "'")


@pytest.mark.parametrize("quoted", ['first "line"\nsecond', r"first \"line\"\nsecond", "aGlkZGVu", "hidden", "42"])
def test_every_spelling_of_a_value_is_masked(quoted):
    obj = secret(stringData={"text": 'first "line"\nsecond', "pin": 42}, data={"word": "aGlkZGVu"})
    assert mask_secret_values(f"error 422: got {quoted}.", obj) == "error 422: got ********."


@pytest.mark.parametrize("quoted", ["hunter", "'nter2'...", "[104 117 110]", "[]byte{0x68, 0x75}", "aHVudGVy"])
def test_any_piece_of_a_value_is_masked_in_what_a_server_says(quoted):
    said = mask_parts_of_values(
        f"denied: password {quoted} is weak", secret(stringData={"password": "hunter2 password"})
    )
    assert said.replace("'", "").replace("...", "") == "denied: password ******** is weak"
