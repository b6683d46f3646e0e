import pytest

from tests.support.chartservers import chart_files
from tests.support.engine import app, app_of, resolve

WIDGET = "apiVersion: example.com/v1\nkind: Widget\nmetadata:\n  {}\n"
FILES = {
    "app/a-values.yaml": "Widget: [",
    "app/b-skipped.yaml": "# +argocd:skip-file-rendering\n" + WIDGET.format("name: second"),
    "app/sub/widgets.yaml": WIDGET.format("name: first") + "---\n# note\n" + WIDGET.format("name: second"),
    "app/hook.yaml": WIDGET.format("generateName: hook-"),
    "app/list.json": '{"kind": "List", "items": [{"apiVersion": "example.com/v1", "kind": "Widget", '
    '"metadata": {"name": "listed"}}]}',
}


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("first", "app/sub/widgets.yaml:1"),
        ("second", "app/sub/widgets.yaml:7"),
        ("hook-", "app/hook.yaml:1"),
        ("listed", "app/list.json:1"),
        ("absent", ""),
    ],
)
async def test_an_object_of_a_directory_has_a_file_and_a_line(renderer, new_repo, name, place):
    repo = new_repo(FILES)
    request = app_of(
        {"repoURL": repo.url, "path": "app", "directory": {"recurse": True}}, {"repoURL": repo.url, "ref": "r"}
    )
    revisions = [await resolve(renderer, request)] * 2
    repo.commit({"app": None})
    assert await renderer.locate(request, revisions, "example.com/v1", "Widget", name) == place


async def test_other_sources_and_failures_have_no_place(renderer, new_repo, binaries):
    repo = new_repo(chart_files("web") | {"widget.yaml": WIDGET.format("name: a")})
    commit = await resolve(renderer, app(repo.url, "."))
    for request, revisions in [
        (app(repo.url, "."), [commit]),
        (app(repo.url, "gone"), [commit]),
        (app(repo.url, "."), ["0" * 40]),
        (app(repo.url, "."), []),
        (app_of({"path": 7}), [commit]),
    ]:
        assert await renderer.locate(request, revisions, "example.com/v1", "Widget", "a") == ""
