import pytest

from reconciler.deletion.baseline import Baseline
from reconciler.model.application import Sources

CHART = {"repoURL": "https://git.example.com/shop", "path": "chart"}
STABLE, CANARY = (CHART | {"helm": {"releaseName": name}} for name in ("stable", "canary"))
VALUES = {"repoURL": "https://git.example.com/shop.git", "ref": "values"}


@pytest.mark.parametrize(
    ("source", "index", "revision"),
    [
        (STABLE | {"targetRevision": "v2"}, 1, "v1"),
        (CHART | {"targetRevision": "v1"}, 1, "v2"),
        (VALUES | {"targetRevision": "next"}, 0, "main"),
        (CHART | {"path": "moved"}, 0, "v1"),
        (CHART | {"repoURL": "https://git.example.com/other"}, 0, ""),
    ],
)
def test_each_source_of_one_repository_has_its_own_revision(source, index, revision):
    revisions = "v1", "v2", "main"
    sources = (each | {"targetRevision": at} for each, at in zip((STABLE, CANARY, VALUES), revisions, strict=True))
    assert Baseline(Sources(tuple(sources)), revisions, {}, frozenset()).revision_of(source, index) == revision
