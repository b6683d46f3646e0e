"""Each prune looks at the other apps of its repository. That must not cost a render for each pair of apps."""

import pytest

from tests.support.controller import config_map


@pytest.mark.slow
async def test_apps_that_prune_at_once_share_their_renders_of_each_other(world):
    names = [f"shop{n}" for n in range(60)]
    files = {f"{name}/{file}.yaml": config_map(f"{name}-{file}") for name in names for file in ("kept", "old")}
    world.repo.commit(files)
    apps = [await world.app(name=name, source={"path": name}) for name in names]
    for app in apps:
        await app.synced()
    stats = world.controller.manager.renderer.stats
    before = stats.renders
    revision = world.repo.commit({f"{name}/old.yaml": None for name in names})
    for app in apps:
        await app.refresh()
    for app in apps:
        await app.synced(revision)
    assert await world.names("ConfigMap") == {f"{name}-kept" for name in names}
    # Its own render, the two that verify it, and one for all the others.
    assert stats.renders - before <= 4 * len(apps)
