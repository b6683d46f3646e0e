from reconciler.cli.diff_views import markdown
from reconciler.diff.masking import HIDDEN
from reconciler.explain.folding import fold
from reconciler.explain.results import FieldChange, ObjectDiff, Preview, Ref

LABEL = FieldChange("metadata.labels.version", '"1"', '"2"')


def update(name, *changes):
    before, after = (
        "".join(f"{each.path}: {getattr(each, side)}\n" for each in changes) for side in ("before", "after")
    )
    return ObjectDiff(ref=Ref(kind="Service", name=name), action="update", changes=changes, before=before, after=after)


def test_a_repeated_change_is_shown_once_and_hides_no_other():
    objects = (*(update(f"s{n}", LABEL) for n in range(103)), update("web", LABEL, FieldChange("port", "80", "81")))
    text = markdown(
        "shop", Preview(revisions=(), objects=objects, unchanged=0, hooks=(), holds=(), errors=(), notes=())
    )
    assert text.count("metadata.labels.version") == 4
    assert all(part in text for part in ("The same change in 103 objects", "s102", "+port: 81"))


def test_masked_values_are_not_taken_to_be_the_same():
    assert not fold([update(f"s{n}", FieldChange("data.pw", HIDDEN, HIDDEN)) for n in range(5)])[1]
