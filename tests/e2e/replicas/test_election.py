"""Electors against the real API server, and the rules that they follow."""

from collections import Counter
from contextlib import asynccontextmanager

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from queues.tasks import background_tasks
from reconciler.controllers.ownership import LeaseTerm, NotOwnerError, uptime
from reconciler.kube.client import KubeClient, write_fence
from reconciler.kube.config import load_connection
from reconciler.kube.lease import Claim, Lease, Leases
from reconciler.manager.election import Elector
from reconciler.manager.shards import ObservedLease, Purpose, purpose_of, shard_of, share_of
from reconciler.model.application import AppKey
from tests.support.waiting import eventually

ONLY = "lockstep-shard-1-of-1"


@asynccontextmanager
async def electing(proxy, namespace, shards=1, duration=3600):
    """Ends as a crash does."""
    async with KubeClient(load_connection(proxy.kubeconfig)) as client, background_tasks() as tasks:
        elector = Elector(client, namespace, shards, duration, lambda _: None)
        tasks.start_soon(elector.run)
        yield elector


def seen(holder, shard, among, since=0):
    return ObservedLease(Lease("", "", 1, holder, 15), Purpose(shard, among), since)


def test_the_shard_of_an_app_is_fixed_and_apps_spread_evenly():
    assert [shard_of(AppKey("argocd", name), 16) for name in ("a", "b", "guestbook")] == [8, 5, 1]
    sizes = Counter(shard_of(AppKey("argocd", f"app-{number}"), 4) for number in range(4000))
    assert sorted(sizes) == [1, 2, 3, 4]
    assert max(sizes.values()) < 1100


def test_the_leases_of_other_programs_are_ignored():
    assert purpose_of("lockstep-shard-2-of-4") == (2, 4)
    assert purpose_of("lockstep-replica-ab12-of-4") == (None, 4)
    assert purpose_of("58ac56fa.applicationsets.argoproj.io") is None


@given(st.lists(st.sampled_from(["", "a", "b", "c"]), min_size=1, max_size=12))
def test_quotas_cover_every_shard_and_differ_by_one_at_most(holders):
    count = len(holders)
    observed = [seen(holder, shard, count) for shard, holder in enumerate(holders, 1)]
    observed += [seen(replica, None, count) for replica in "abc"]
    quotas = {replica: share_of(replica, count, observed, now=1).quota for replica in "abc"}
    assert sum(quotas.values()) == count
    assert max(quotas.values()) - min(quotas.values()) <= 1
    if "" not in holders and max(map(holders.count, "abc")) - min(map(holders.count, "abc")) <= 1:
        assert quotas == {replica: holders.count(replica) for replica in "abc"}


def test_a_lease_is_free_only_a_whole_duration_after_it_was_seen_to_change():
    assert share_of("b", 1, [seen("a", 1, 1, since=100)], now=114.9).free == set()
    assert share_of("b", 1, [seen("a", 1, 1, since=100)], now=115).free == {1}
    assert share_of("b", 2, [seen("a", 1, 1, since=100)], now=114.9).free == set()


def test_a_late_renewal_does_not_revive_a_tenure():
    term = LeaseTerm(uptime() - 1)
    term.extend(uptime() + 100)
    with term.fenced(), pytest.raises(NotOwnerError):
        write_fence.get()()


async def test_a_late_release_does_not_touch_the_next_spell_of_the_same_holder(kube, namespace):
    leases, earlier = Leases(kube.client, namespace, timeout=60), Claim(ONLY, "me", 15)
    assert await leases.take(earlier, None)
    ((_, stored),) = (await leases.list_watch.page("")).items
    later = Claim(ONLY, "me", 15)
    assert await leases.take(later, stored)
    assert not await leases.take(Claim(ONLY, "another", 15), stored)
    assert not await leases.release(earlier)
    assert await leases.renew(later)


async def test_a_standby_only_watches(fault_proxy, namespace):
    async with electing(fault_proxy, namespace) as leader:
        await eventually(lambda: leader.terms)
        async with electing(fault_proxy, namespace) as standby:
            await eventually(lambda: len(fault_proxy.watches()) == 2)
            assert not standby.terms
            assert [each.method for each in fault_proxy.writes()] == ["POST"]


async def test_replicas_with_different_shard_counts_that_ask_at_once_never_both_win(fault_proxy, namespace):
    asking = fault_proxy.hold(method="POST")
    async with electing(fault_proxy, namespace, 1) as one, electing(fault_proxy, namespace, 2) as two:
        await asking.wait(3)
        asking.release()

        def settled():
            if one.terms and two.terms:
                pytest.fail("both may write")
            return len(one.terms) == 1 or len(two.terms) == 2

        await eventually(settled)


async def test_a_lease_is_not_released_while_a_write_under_it_is_unanswered(fault_proxy, namespace):
    async with electing(fault_proxy, namespace) as elector, anyio.create_task_group() as tasks:
        term = await eventually(lambda: elector.terms[1])
        with term.fenced():
            write_fence.get()()
            tasks.start_soon(elector.leave)
            await eventually(lambda: not term.valid)
            await anyio.wait_all_tasks_blocked()
            assert not fault_proxy.writes(method="PATCH")
        await eventually(lambda: fault_proxy.writes(method="PATCH", body='"value":""'))


async def test_a_deleted_lease_stops_its_holder_and_is_not_free_for_others(fault_proxy, kube, namespace):
    async with electing(fault_proxy, namespace) as leader:
        term = await eventually(lambda: leader.terms[1])
        async with electing(fault_proxy, namespace) as standby:
            await eventually(lambda: standby.leases.observed)
            await kube.delete("Lease", ONLY, namespace)
            await eventually(lambda: leader.terms[1] is not term)
            assert not term.valid
            assert not standby.terms
            assert len(fault_proxy.writes(method="POST")) == 2


async def test_the_leases_of_dead_replicas_and_of_another_shard_count_are_removed(fault_proxy, kube, namespace):
    leases = Leases(kube.client, namespace, timeout=60)
    for name in ("lockstep-replica-dead-of-2", "lockstep-shard-1-of-2", "somebody-elses"):
        await leases.take(Claim(name, "dead", 1), None)

    async def tidied():
        assert {each["metadata"]["name"] for each in await kube.list("Lease", namespace)} == {ONLY, "somebody-elses"}

    async with electing(fault_proxy, namespace, duration=2):
        await eventually(tidied)
