"""A mark counts in the commits that a submodule was moved past."""

import json

import pytest

from reconciler.controllers.application import history_search
from tests.support.controller import config_map
from tests.support.deleting import (
    maps,
)
from tests.support.engine import submodules
from tests.support.history import CHART, KEPT, deployed, prune_goes_through, prune_is_held
from tests.support.marks import first_and_slow


@pytest.fixture
def part(own_git_server):
    return own_git_server.create("part")


def at_tip(**parts):
    return submodules({path: (part.url, part.git("rev-parse", "main")) for path, part in parts.items()})


def base(folder="base", **objects):
    kustomization = {"resources": [f"{name}.yaml" for name, each in objects.items() if each]}
    return {f"{folder}/{name}.yaml": each for name, each in (objects | {"kustomization": kustomization}).items()}


def overlay(path, **more):
    return {"shop/kustomization.yaml": {"resources": [f"../{path}"], **more}}


@pytest.mark.parametrize("path", first_and_slow("vendor/base", "renamed/base", "vendor/renamed"))
async def test_a_mark_counts_that_a_submodule_was_moved_past(world, part, path):
    top, folder = path.split("/")
    part.commit(base(a=maps("a"), old=config_map("old")))
    app, old = await deployed(world, overlay("vendor/base") | at_tip(vendor=part))
    for content in (config_map("old"), KEPT, None):
        part.commit({"base": None} | base(folder, a=maps("a"), old=content))
    world.repo.commit({"vendor": None} | overlay(path) | at_tip(**{top: part}))
    await prune_is_held(world, app, old)


@pytest.mark.slow
async def test_an_overlay_that_fits_only_the_new_base_holds_nothing(world, part):
    part.commit(base(a=maps("a"), old=config_map("old")))
    patches = [{"patch": json.dumps(config_map("old", "2"))}]
    app, old = await deployed(world, overlay("vendor/base", patches=patches) | at_tip(vendor=part))
    part.commit(base(a=maps("a", "2"), old=None))
    world.repo.commit(overlay("vendor/base") | at_tip(vendor=part))
    await prune_goes_through(world, app, old)


@pytest.mark.parametrize("is_marked", first_and_slow(True, False))
async def test_the_last_commit_of_the_parent_counts_whatever_the_submodule_did_since(world, part, is_marked):
    part.commit({"shop.yaml": {"enabled": True}})
    source = {"path": "chart", "helm": {"valueFiles": ["../env/shop.yaml"]}}
    needs_host = {"chart/templates/b.yaml": '# {{ required "host" .Values.host }}'}
    app, old = await deployed(world, CHART | at_tip(env=part), source=source)
    part.commit({"shop.yaml": {"enabled": True, "precious": is_marked}})
    world.repo.commit(at_tip(env=part))
    part.commit({"shop.yaml": {"enabled": True, "host": "shop"}})
    world.repo.commit({"chart/templates/old.yaml": None} | needs_host | at_tip(env=part))
    await (prune_is_held(world, app, old) if is_marked else prune_goes_through(world, app, old))


@pytest.mark.slow
async def test_two_submodules_go_back_one_at_a_time(world, own_git_server, part, monkeypatch):
    monkeypatch.setattr(history_search, "MOST_CHANGES", 12)
    other = own_git_server.create("other")
    part.commit({"a.yaml": maps("a"), "old.yaml": config_map("old")})
    other.commit({"b.yaml": maps("b")})
    app, old = await deployed(world, at_tip(one=part, two=other), source={"path": ".", "directory": {"recurse": True}})
    for content in (KEPT, None):
        part.commit({"old.yaml": content})
    for number in range(5):
        part.commit({"a.yaml": maps("a", f"v{number}")})
        other.commit({"b.yaml": maps("b", f"v{number}")})
    world.repo.commit(at_tip(one=part, two=other))
    await prune_is_held(world, app, old)
