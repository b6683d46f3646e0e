"""A sync that deletes nothing pays nothing for the checks on deletions. The budgets are those of commit c2bab17."""

import re
from collections import Counter

from tests.support.controller import config_map
from tests.support.deleting import maps
from tests.support.syncing import hook
from tests.support.waiting import eventually
from tests.support.workloads import workload

# These go by the clock, not by the sync.
_PERIODIC = re.compile(r"/leases\b|/events$|^/(api|apis|readyz|version)$")


def spent(world):
    """The requests since the last call, such as "PATCH configmaps". A write that lost a race with the test is free."""
    requests = [each for each in world.proxy.requests(watch=False) if not _PERIODIC.search(each.path)]
    world.proxy.clear()
    return Counter(
        f"{each.method} {re.sub(r'.*/namespaces/[^/]+/([^/]+).*', lambda found: found[1], each.path)}"
        + " (dry run)" * each.dry_run
        for each in requests
        if each.status != 409
    )


async def test_a_sync_that_deletes_nothing_stays_within_its_requests(world):
    files = {
        "warm/all.yaml": [config_map("warm"), hook("warm")],
        "plain/all.yaml": maps("abc"),
        "hooked/all.yaml": [config_map("d"), hook("migrate")],
    }
    warm = await world.app(files, name="warm", source={"path": "warm"})  # starts the watches
    await warm.synced()
    await warm.refresh()
    world.clock.freeze()
    spent(world)

    app = await world.app(source={"path": "plain"})
    await app.synced()
    assert spent(world) <= Counter({"PATCH configmaps": 3, "PUT applications": 2})

    one_change = Counter({"PATCH configmaps (dry run)": 1, "PATCH configmaps": 1, "PUT applications": 2})
    await app.synced(await app.push({"plain/all.yaml": [config_map("a", "2"), *maps("bc")]}))
    assert spent(world) <= one_change

    await world.pass_time(60)
    await world.kube.patch("ConfigMap", "b", world.namespace, {"data": {"value": "by hand"}})
    await eventually(lambda: world.writes("configmaps/b"))
    await app.synced()
    assert spent(world) <= one_change

    await (await world.app(name="hooked", source={"path": "hooked"})).synced()
    requests = spent(world)
    del requests["PUT applications"]  # one for each state in which the Job happens to be seen
    assert requests <= Counter(["GET pods", "GET jobs", "POST jobs", "PATCH jobs", "PATCH configmaps"])


async def test_the_steps_of_a_rollout_are_written_together_and_a_little_later(world):
    world.clock.freeze()
    app = await world.app({"web.yaml": workload("Deployment", "web", replicas=3, outcome="never-ready")})
    await app.finished()
    spent(world)

    async def all_pods_exist():
        return (await world.get("Deployment", "web"))["status"].get("updatedReplicas") == 3

    await eventually(all_pods_exist)
    world.clock.offset += 5
    await app.until(
        lambda status: status["summary"]["images"] and "0 of 3" in status["resources"][0]["health"]["message"]
    )
    assert spent(world)["PUT applications"] <= 2
