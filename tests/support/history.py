"""An app with an object that is about to leave Git, with or without a mark."""

from tests.support.controller import config_map
from tests.support.deleting import (
    CASCADING,
    codes,
    existing,
    held,
    intact,
    vanished,
)

KEPT = config_map("old", sync_options="Prune=false,Delete=false")
TEMPLATE = """\
{{- if .Values.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: old
  annotations: {helm.sh/resource-policy: "{{ if .Values.precious }}keep{{ end }}"}
{{- end }}
"""
CHART = {
    "chart/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"},
    "chart/templates/a.yaml": config_map("a"),
    "chart/templates/old.yaml": TEMPLATE,
}


async def deployed(world, files=None, **spec):
    """An app that does not sync by itself, with the objects `a` and `old`. Also gives the live `old`."""
    files = files or {"shop/a.yaml": config_map("a"), "shop/old.yaml": config_map("old")}
    spec = spec if "sources" in spec else {"source": {"path": "shop"}} | spec
    app = await world.app(files, automated=None, metadata=CASCADING, **spec)
    await app.sync()
    await app.synced()
    return app, *await existing(world, config_map("old"))


def with_values(world, repo):
    chart = {"repoURL": world.repo.url, "path": "chart", "helm": {"valueFiles": ["$values/shop.yaml"]}}
    return [source | {"targetRevision": "main"} for source in (chart, {"repoURL": repo.url, "ref": "values"})]


async def prune_is_held(world, app, old, code="Marked", **sync):
    assert (await app.sync(prune=True, **sync))["phase"] == "Succeeded"
    assert codes((await held(app, "old"))["old"]) == {code}
    await intact(world, old)


async def prune_goes_through(world, app, old):
    await app.sync(prune=True)
    await vanished(world, old)
