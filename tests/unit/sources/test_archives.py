from tarfile import DIRTYPE, FIFOTYPE, LNKTYPE, SYMTYPE

import pytest

from reconciler.model.errors import RenderError
from reconciler.sources.charts.archives import unpack
from tests.support.chartservers import tar_of


@pytest.fixture
def unpacked(tmp_path):
    def unpacked(content, is_chart=False):
        (tmp_path / "archive").write_bytes(content)
        unpack(tmp_path / "archive", tmp_path / "content", 100_000, is_chart=is_chart)
        return tmp_path / "content"

    return unpacked


def test_files_folders_and_inner_links_are_unpacked(unpacked):
    folder = unpacked(tar_of({"./": (DIRTYPE, ""), "a/soft": (SYMTYPE, "../b"), "b": "text", "hard": (LNKTYPE, "b")}))
    assert [(folder / name).read_text() for name in ("a/soft", "b", "hard")] == ["text"] * 3


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"../escaped": "x"}, "lies outside"),
        ({"a": (LNKTYPE, "../archive")}, "lies outside"),
        ({"a": (SYMTYPE, "../archive")}, "points outside"),
        ({"a": (SYMTYPE, "../content/b"), "b": "x"}, "points outside"),
        ({"a/up": (SYMTYPE, ".."), "b": (SYMTYPE, "a/up/../archive")}, "points outside"),
        ({"a": (SYMTYPE, ".."), "a/escaped": "x"}, "cannot be unpacked"),
        ({"a": (SYMTYPE, "b"), "b": (SYMTYPE, "a")}, "cannot be unpacked"),
        ({"a": (FIFOTYPE, "")}, "not a file"),
        ({"a": "x" * 100_001}, "more than the limit"),
        ({"a": "x" * 60_000, "b": (LNKTYPE, "a")}, "more than the limit"),
        ({str(number): "" for number in range(30)}, "more than the limit"),
        ({"a/" * 100 + "b": ""}, "deep"),
    ],
)
def test_an_archive_cannot_leave_its_folder_or_its_limit(unpacked, tmp_path, entries, cause):
    with pytest.raises(RenderError, match=cause):
        unpacked(tar_of(entries))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive", "content"]


@pytest.mark.parametrize("as_link", [False, True])
def test_absolute_paths_are_refused(unpacked, tmp_path, as_link):
    outside = str(tmp_path / "escaped")
    with pytest.raises(RenderError, match="outside"):
        unpacked(tar_of({"a": (SYMTYPE, outside)} if as_link else {outside: "x"}))


@pytest.mark.parametrize("kept", [0, 20, -30, -4])
def test_an_archive_that_is_cut_short_is_never_taken_for_a_smaller_one(unpacked, kept):
    with pytest.raises(RenderError, match="damaged"):
        unpacked(tar_of({"a": "first", "b": "second"})[:kept])


def test_a_chart_needs_its_chart_file(unpacked):
    with pytest.raises(RenderError, match=r"no Chart\.yaml"):
        unpacked(tar_of({"web/values.yaml": ""}), is_chart=True)
