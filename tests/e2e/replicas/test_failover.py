"""Real processes that die, freeze, lose the API server and are replaced."""

import random
import signal
from collections import Counter

import pytest

from tests.support.controller import config_map
from tests.support.replicas import SHORT_LEASE, is_for_apps
from tests.support.syncing import FlakyPlugin, hook, present, steer_pods, written_names
from tests.support.waiting import eventually


def waves(count):
    return [config_map(f"wave-{number}", sync_wave=number) for number in range(count)]


def hook_runs(*proxies):
    created = [each for proxy in proxies for each in proxy.writes(method="POST", path="/jobs$") if each.status != 409]
    return Counter(each.json["metadata"]["name"] for each in created)


@pytest.mark.slow
async def test_kills_at_random_points_of_a_sync_run_no_hook_twice_and_no_wave_early(fleet):
    world, writes = fleet.world, []
    points = random.sample(range(18), 3)
    print("killed at the writes", points)

    def is_fatal(request):
        if is_for_apps(request) and request not in writes:
            writes.append(request)
        return request in writes and writes.index(request) in points

    unanswered = world.proxy.hold_reply(when=is_fatal)
    for _ in range(len(points) + 1):
        fleet.launch(SHORT_LEASE, proxy=world.proxy)
    hooks = [hook("before"), hook("during", "Sync", sync_wave=3), hook("after", "PostSync")]
    app = await world.app({"all.yaml": [*hooks, *waves(8)]})
    for count in range(len(points)):
        await unanswered.wait(count + 1)
        await (await fleet.leader()).end(signal.SIGKILL)

    status = await app.synced()
    assert status["operationState"]["phase"] == "Succeeded"
    assert len(status["history"]) == 1
    assert hook_runs(world.proxy) == {"before": 1, "during": 1, "after": 1}
    order = [name for name in dict.fromkeys(written_names(world)) if name != "during"]
    assert order == ["before", *(f"wave-{number}" for number in range(8)), "after"]


async def test_a_replica_frozen_past_its_lease_writes_nothing_when_it_wakes(fleet):
    world = fleet.world
    frozen = await fleet.launch(SHORT_LEASE).holds()
    applying = frozen.proxy.hold_reply(write=True, path="/serviceaccounts/")
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "first"}}
    app = await world.app({"all.yaml": [account, config_map("next")]})
    await applying.wait()
    frozen.process.send_signal(signal.SIGSTOP)
    applying.release()  # it wakes in the middle of a step, with one more object to apply

    successor = fleet.launch()
    await app.synced()
    await app.synced(await app.push({"all.yaml": [account, config_map("next", "2")]}))
    frozen.proxy.clear()
    frozen.process.send_signal(signal.SIGCONT)

    await eventually(lambda: frozen.logs("lost a Lease"))
    assert await frozen.end() == 0
    assert not frozen.writes()
    assert await successor.shards() == {1}
    assert (await world.get("ConfigMap", "next"))["data"] == {"value": "2"}


@pytest.mark.slow
async def test_a_replica_cut_from_the_api_server_stands_down_and_later_starts_afresh(fleet):
    world = fleet.world
    cut = await fleet.launch(SHORT_LEASE).holds()
    app = await world.app({"all.yaml": [hook("migrate", outcome="run"), config_map("app")]})
    await app.waiting_for("PreSync hook Job")
    cut.proxy.drop()
    cut.proxy.cut_watches(new=True)
    other = await fleet.launch().holds()
    assert not await cut.shards()
    await cut.answers("/readyz", 503)
    await cut.answers("/healthz", 200)

    await steer_pods(world, "migrate", outcome="succeed")
    await app.synced()
    assert await other.end() == 0
    cut.proxy.heal()
    await cut.holds()
    assert len((await app.refresh())["history"]) == 1
    assert hook_runs(cut.proxy, other.proxy) == {"migrate": 1}


@pytest.mark.slow
async def test_a_rolling_restart_hands_a_running_sync_over_without_waiting_for_expiry(fleet):
    world, never_expires = fleet.world, "--lease-duration=1h"
    old = await fleet.launch(never_expires).holds()
    app = await world.app({"all.yaml": [hook("migrate", outcome="run"), *waves(2)]})
    await present(world, "Job", "migrate")
    standby = await fleet.launch(never_expires).ready()
    assert await old.end() == 0
    await standby.holds()
    assert await standby.end() == 0
    await fleet.launch(never_expires).holds()

    await steer_pods(world, "migrate", outcome="succeed")
    assert len((await app.synced())["history"]) == 1
    assert hook_runs(*(replica.proxy for replica in fleet.replicas)) == {"migrate": 1}


async def test_replicas_that_race_to_create_the_cache_key_share_it_though_the_loser_leads(fleet):
    world = fleet.world
    flags = f"--redis-url={world.kube.sandbox.redis_url}", "--lease-duration=1h"
    proxies = fleet.new_proxy(), fleet.new_proxy()
    created = proxies[0].hold_reply(method="POST", path="/secrets$")
    creating = proxies[1].hold(method="POST", path="/secrets$")
    leader = fleet.launch(*flags, proxy=proxies[1])
    await creating.wait()
    standby = fleet.launch(*flags, proxy=proxies[0])
    await created.wait()
    creating.release()
    await leader.holds()
    created.release()
    await standby.ready()
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    assert [each.status for proxy in proxies for each in proxy.writes(path="/secrets")] == [201, 409]
    assert not standby.writes()

    assert await leader.end() == 0
    await standby.holds()
    await app.refresh()
    assert (await standby.metrics()).total("lockstep_renders_total") == 0


async def test_of_two_replicas_one_writes_runs_each_hook_once_and_deletes_nothing_for_a_bad_render(fleet, tmp_path):
    world, plugin = fleet.world, FlakyPlugin(tmp_path)
    flags = f"--plugins={tmp_path}", f"--redis-url={world.kube.sandbox.redis_url}", "--lease-duration=1m"
    pair = [fleet.launch(*flags), fleet.launch(*flags)]
    leader = await fleet.leader()
    standby = await pair[pair[0] is leader].ready()
    files = {f"{name}.yaml": config_map(name) for name in "abcd"}
    files["hook.yaml"] = hook("migrate", hook_delete_policy="BeforeHookCreation")
    app = await world.app(files, source=plugin.source)
    await app.synced()
    await app.synced(await app.push({"a.yaml": config_map("a", "2")}))
    assert hook_runs(leader.proxy) == {"migrate": 2}
    assert len(leader.proxy.writes(method="DELETE", path="/jobs/")) == 1
    assert not standby.writes()

    plugin.limit_to("none")
    await app.push({"a.yaml": config_map("a", "3")})
    await app.condition("PruneHeldWarning", "has no objects")
    await leader.reports(1, "lockstep_held_prunes")

    # The successor has only what the cluster records to tell that this render is partial.
    assert await leader.end() == 0
    await standby.holds()
    await app.terminate()
    await app.finished()
    plugin.limit_to("a.yaml b.yaml")
    revision = await app.push({"a.yaml": config_map("a", "4")})
    await app.condition("PruneHeldWarning", "only 2 of 4 ConfigMap")
    plugin.limit_to("*.yaml")
    await app.synced(revision)
    assert not [each for replica in pair for each in replica.proxy.writes(method="DELETE", path="/configmaps/")]
