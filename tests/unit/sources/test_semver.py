import pytest

from reconciler.sources.semver import highest, is_range

TAGS = ["main", "0.0.3", "0.0.4", "0.2.3", "0.3.0", "1.2.0", "v1.2.9", "1.10", "2.0.0-rc.2", "2.0.0-rc.10", "3.0.0-01"]


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("*", "1.10"),
        ("1.2", "v1.2.9"),
        ("1.2.x", "v1.2.9"),
        ("~1.2.0", "v1.2.9"),
        ("~> 1", "1.10"),
        ("^0.2", "0.2.3"),
        ("^0.0.3", "0.0.3"),
        ("^0", "0.3.0"),
        ("<=1.2", "v1.2.9"),
        (">1.2, <1.10", None),
        (">= 1 != 1.10.x", "v1.2.9"),
        ("0.1 - 1.2.0", "1.2.0"),
        ("0.0.x || 0.2.x", "0.2.3"),
        (">=1.0.0-0", "2.0.0-rc.10"),
        (">=1.0.0-0 <2.0.0", "2.0.0-rc.10"),
        (">=2", None),
        ("main", None),
    ],
)
def test_the_highest_fitting_version_is_returned_as_written(constraint, expected):
    assert highest(TAGS, constraint) == expected


def test_pins_and_ref_names_are_no_ranges():
    assert all(map(is_range, ["*", "1.x", "v1.2.*", ">=1, <2", "=1.2.3", "1 - 2"]))
    assert not any(
        map(is_range, ["", "HEAD", "main", "1.2", "v1", "1.2.3-rc.1", "1234567", "release-1.x", "1 ||", "1,"])
    )
