"""A mark counts in each version that the range of a chart has stood for."""

import json

import pytest

from tests.support.chartservers import BASIC, Helm, WebServer, chart_files
from tests.support.controller import config_map
from tests.support.deleting import (
    codes,
    deleted,
    held,
    intact,
)
from tests.support.history import KEPT, TEMPLATE, deployed, prune_goes_through, prune_is_held
from tests.support.marks import first_and_slow


@pytest.fixture
def charts(binaries, tmp_path):
    """A chart repository. `publish(version, template)` adds a version of the chart that `source` names."""

    def publish(version, template=""):
        text = template if isinstance(template, str) else json.dumps(template)
        files = chart_files("a", version) | {"templates/more.yaml": text}
        Helm(binaries.helm, tmp_path).publish(server.folder, files)

    with WebServer(tmp_path / "site").running() as server:
        server.publish, server.source = publish, {"repoURL": server.url, "chart": "a", "targetRevision": "1.x"}
        publish("1.0.0", config_map("old"))
        yield server


def with_values_in_git(world, charts):
    chart = charts.source | {"helm": {"valueFiles": ["$values/shop.yaml"]}}
    return [chart, {"repoURL": world.repo.url, "ref": "values", "targetRevision": "main"}]


@pytest.mark.parametrize("code", first_and_slow("Marked", "UnreadableHistory", ""))
async def test_a_chart_version_counts_that_no_poll_saw(world, charts, code):
    template = {"Marked": KEPT, "UnreadableHistory": "{{ fail 1 }}", "": config_map("old", "2")}[code]
    app, old = await deployed(world, sources=[charts.source])
    await world.controller.stop()
    charts.publish("1.1.0", template)
    charts.publish("1.2.0")
    await world.controller.start()
    await (prune_is_held(world, app, old, code) if code else prune_goes_through(world, app, old))


async def test_a_version_that_needs_new_values_holds_nothing(world, charts):
    app, old = await deployed(world, {"shop.yaml": {"host": "shop"}}, sources=with_values_in_git(world, charts))
    charts.publish("1.1.0", '# {{ required "hostname" .Values.hostname }}')
    world.repo.commit({"shop.yaml": {"hostname": "shop"}})
    await prune_goes_through(world, app, old)


@pytest.mark.slow
async def test_a_mark_counts_in_values_that_may_have_been_the_last_for_the_old_version(world, charts):
    charts.publish("1.1.0", TEMPLATE)
    app, old = await deployed(world, {"shop.yaml": {"enabled": True}}, sources=with_values_in_git(world, charts))
    await world.controller.stop()
    world.repo.commit({"shop.yaml": {"enabled": True, "precious": True}})
    charts.publish("1.2.0")
    world.repo.commit({"shop.yaml": {"enabled": True}})
    await world.controller.start()
    await prune_is_held(world, app, old)


async def test_an_app_is_held_while_its_chart_repository_refuses_it(world, charts):
    app, old = await deployed(world, sources=[charts.source])
    charts.authorization = BASIC
    charts.publish("1.1.0", KEPT)
    await app.delete()
    assert codes((await held(app, "a", "old"))["old"]) == {"BrokenCommit"}
    charts.authorization = None
    await deleted(app)
    await intact(world, old)
    assert await world.names("ConfigMap") == {"old"}
