"""What an earlier release left in the cluster goes on under this one.

Each file in `stored/` was captured from a run of that release: its commits, the Application, and the live objects less
what the API server adds. The destination namespaces are fixed, because the stored digest of the render covers them.
"""

import time
from pathlib import Path
from string import Template

import pytest
import yaml

from reconciler.model.times import format_time
from tests.support.controller import ARGO, App, open_world
from tests.support.deleting import answer, codes, deleted, existing, held, intact, maps, no_hold, vanished
from tests.support.syncing import hook, steer_pods

STORED = Path(__file__).parent / "stored" / "c2bab17"


@pytest.fixture
async def world(kube, git_repo, fault_proxy):
    async with open_world(kube, git_repo, fault_proxy, start=False) as opened:
        yield opened


async def restore(world, name, *, set_clock=True):
    """Returns the app and its last revision. The controller's clock is then a minute past the capture."""
    template = Template((STORED / f"{name}.yaml").read_text())
    stored = yaml.safe_load(template.template)
    revisions = [world.repo.commit({"all.yaml": objects}) for objects in stored["commits"]]
    values = {"home": world.home, "url": world.repo.url} | {f"revision{n}": each for n, each in enumerate(revisions)}
    world.namespace = await world.kube.create_namespace(stored["application"]["spec"]["destination"]["namespace"])
    if set_clock:
        world.clock.offset = stored["capturedAt"] + 60 - time.time()

    metadata = (await world.kube.create(yaml.safe_load(template.safe_substitute(values))["application"]))["metadata"]
    values |= {"uid": metadata["uid"], "short_uid": metadata["uid"][:8]}
    for obj in yaml.safe_load(template.substitute(values))["objects"]:
        await world.kube.apply(
            obj, manager="lockstep" if obj["metadata"]["namespace"] == world.home else "argocd-controller"
        )
    return App(world, metadata["name"]), revisions[-1]


async def test_a_sync_goes_on_from_its_hook_to_its_planned_prune(world):
    app, revision = await restore(world, "sync")
    started = (await app.status())["operationState"]["startedAt"]
    a, b, job = await existing(world, *maps("ab"), hook("migrate"))
    await world.controller.start()
    await app.refresh()
    await intact(world, a, b, job)
    await steer_pods(world, "migrate", outcome="succeed")
    state = (await app.synced(revision))["operationState"]
    assert (state["phase"], state["startedAt"]) == ("Succeeded", started)
    assert (await world.names("ConfigMap"), (await world.get("ConfigMap", "a"))["data"]) == ({"a"}, {"value": "2"})
    await intact(world, a, job)


async def test_a_hold_stands_on_its_baseline_and_takes_a_new_approval(world):
    app, revision = await restore(world, "hold")
    before = await existing(world, *maps("abcdef"))
    not_acted_on = format_time(world.clock() - 50)
    await app.patch({"metadata": {"annotations": {ARGO + "deletion-approved": not_acted_on}}})
    await world.controller.start()
    assert codes((await held(app, *"bcdef"))["b"]) == {"Shrink"}
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "2"}
    await app.refresh()
    await intact(world, *before)
    await answer(app)
    await app.synced(revision)
    await no_hold(app)
    assert await world.names("ConfigMap") == {"a"}


async def test_a_deletion_goes_on_from_its_post_delete_hook_though_its_resources_finalizer_is_off(world):
    app, _ = await restore(world, "deletion", set_clock=False)
    kept, job = await existing(world, *maps(["kept"]), hook("after"))
    await app.delete()
    await app.patch({"status": {"health": {"message": None}}})  # so that it is seen to be written again
    await world.controller.start()
    await app.until(lambda status: "PostDelete hook" in status["health"]["message"])
    await intact(world, job)
    await steer_pods(world, "after", outcome="succeed")
    await deleted(app)
    await vanished(world, job)
    await intact(world, kept)
    assert not world.writes(method="POST")
