"""An app of apps, on the command line and through the API."""

import subprocess

import pytest
import yaml

from reconciler.model.application import IN_CLUSTER_SERVER
from tests.support.controller import AUTO, App, config_map
from tests.support.site import CHANGE, READ, open_site
from tests.support.syncing import hook

CHART = {
    "chart/Chart.yaml": "apiVersion: v2\nname: chart\nversion: 1.0.0\n",
    "chart/templates/a.yaml": yaml.safe_dump(config_map("charted", "v{{ .Values.value }}")),
}


def named(world, *names):
    """Objects are tracked by their app's name, so it must differ between tests."""
    return [f"{name}-{world.home[-8:]}" for name in names]


def child(world, name, path, *, project="default", **source):
    spec = {
        "project": project,
        "source": {"repoURL": world.repo.url, "targetRevision": "main", "path": path, **source},
        "destination": {"server": IN_CLUSTER_SERVER, "namespace": world.namespace},
        "syncPolicy": {"automated": AUTO},
    }
    metadata = {"name": named(world, name)[0], "namespace": world.home}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec}


def changes(preview):
    return {
        (each["app"].partition("/")[2].partition("-")[0], each["ref"]["name"].partition("-")[0], each["action"])
        for each in preview["objects"]
    }


@pytest.mark.slow
async def test_get_why_and_wait_reach_the_failing_child(world, cli):
    root, team, shop, broken = named(world, "root", "team", "shop", "broken")
    itself, chain = child(world, "root", "root"), f"{root} > {team} > {shop}"
    files = {
        "root/apps.yaml": [itself, child(world, "team", "team")],
        "team/apps.yaml": [child(world, "shop", "shop"), child(world, "broken", "nowhere")],
        "shop/all.yaml": [config_map("a"), config_map("NOT_VALID")],
    }
    files["team/apps.yaml"][0]["spec"]["syncPolicy"]["retry"] = {"limit": 0}
    world.repo.commit(files)
    async with cli.running("wait", root, code=1) as waiting:
        await waiting.prints("does not exist yet")
        await world.kube.create(itself, world.home)
    assert f"{chain}: its sync ended with Failed" in waiting.err
    await App(world, broken).condition("ComparisonError")
    await cli("wait", root, "--no-children")
    assert "name that app" in (await cli("logs", root, code=1)).err
    rows = (await cli("get", root)).out.splitlines()
    assert any("─ Application/broken" in row and "Unknown" in row and "ComparisonError" in row for row in rows)
    why = (await cli("why", root)).out
    assert all(part in why for part in ("2 child apps need attention", f"{chain} is OutOfSync", "NOT_VALID"))

    async with open_site(world) as site:
        reader = await site.user("reader", READ)
        [middle] = [each for each in (await reader.get(f"applications/{root}/tree"))["nodes"] if each["app"]]
        assert [bool(each["app"]["failure"]) for each in middle["children"]] == [True, True]
        limited = await site.user("limited", ("get",), names=[root, team, broken])
        seen = str([await limited.get(f"applications/{root}/{part}") for part in ("tree", "why", "events")])
        assert "nowhere" in seen
        assert "NOT_VALID" not in seen
        assert f"{chain}: its sync" in (await cli.through(site, reader)("wait", root, code=1)).err

    mended = world.repo.commit({"shop/all.yaml": config_map("a"), "nowhere/b.yaml": config_map("b")})
    assert "3 child apps arrived too" in (await cli("wait", root, "--revision", mended)).out
    assert await world.names("ConfigMap") == {"a", "b"}


async def test_the_diff_of_a_pull_request_goes_through_the_children(world, cli, tmp_path):
    def apps(value, folder):
        return [child(world, "chart", "chart", helm={"valuesObject": {"value": value}}), child(world, "shop", folder)]

    files = CHART | {"root/apps.yaml": apps(1, "old"), "old/a.yaml": config_map("a")}
    root = await world.app(files, source={"path": "root"})
    await cli("wait", root)
    proposed = {
        "root/apps.yaml": [*apps(2, "new"), child(world, "added", "added")],
        "old/a.yaml": None,
        "new/a.yaml": config_map("a", "2"),
        "added/b.yaml": config_map("b"),
    }
    world.repo.commit(proposed, branch="next")
    own = {("", "chart", "update"), ("", "shop", "update"), ("", "added", "create")}
    existing = {("chart", "charted", "update"), ("shop", "a", "update")}
    world.repo.clone(tmp_path / "checkout")
    subprocess.run(["git", "-C", tmp_path / "checkout", "checkout", "-q", "next"], check=True)
    for flags in (("--revision", "next"), ("--local", str(tmp_path / "checkout"))):
        preview = (await cli("diff", root, *flags, "-o", "json", code=1)).json
        assert changes(preview) == own | existing | {("added", "b", "create")}
    assert changes((await cli("diff", root, "--revision", "next", "--no-children", "-o", "json", code=1)).json) == own

    world.repo.commit(
        {"root/apps.yaml": [*apps(2, "new")[:1], child(world, "shop", "new", project="none")]}, branch="next"
    )
    assert f"{root.name} > shop-" in (await cli("diff", root, "--revision", "next", code=2)).err
    async with open_site(world) as site:
        path = f"applications/{root.name}/diff?revision=next"
        preview = await (await site.user("operator", CHANGE)).get(path)
        assert changes(preview) == {("", "chart", "update"), ("", "shop", "update"), ("chart", "charted", "update")}
        assert "its project, destination or repository would change" in str(preview["notes"])
        preview = await (await site.user("limited", CHANGE, names=[root.name])).get(path)
        assert {(each["app"], each["before"], each["after"]) for each in preview["objects"]} == {("", "", "")}
    assert await world.names("ConfigMap") == {"a", "charted"}
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "1"}


@pytest.mark.slow
async def test_a_failed_sync_outlasts_dry_runs(world, cli):
    check = hook("check", "PostSync", outcome="fail")
    app = await world.app({"all.yaml": [config_map("a"), check]}, syncPolicy={"retry": {"limit": 0}})
    await cli("wait", app, code=1)
    for _ in range(2):
        await cli("sync", app, "--dry-run")
        assert "its sync ended with Failed" in (await cli("wait", app, code=1)).err
    assert "its last sync failed" in (await cli("why", app)).out
    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "drift"}})
    await app.condition("SyncError", "Failed last sync attempt")
    world.repo.commit({"all.yaml": config_map("a")})
    await cli("wait", app)


@pytest.mark.slow
async def test_wait_accepts_a_later_commit_from_a_shallow_checkout(world, cli, tmp_path, monkeypatch):
    world.repo.commit({"a.yaml": config_map("a", "0")})
    mine = world.repo.commit({"a.yaml": config_map("a")})
    subprocess.run(["git", "clone", "-q", "--depth=1", world.repo.url, tmp_path / "ci"], check=True)
    monkeypatch.chdir(tmp_path / "ci")
    app = await world.app({"b.yaml": config_map("b")})
    await cli("wait", app, "--revision", mine, "--or-later")
    assert "needs a checkout" in (await cli("wait", app, "--revision", "f" * 40, "--or-later", code=1)).err
    identity = ["-c", "user.name=ci", "-c", "user.email=ci@example.com"]
    subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", "not pushed"], check=True)
    other = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    await cli("wait", app, "--revision", other, "--or-later", "--timeout", "0.5s", code=3)
