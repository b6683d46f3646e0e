"""The informer and ListWatch against the real API server."""

from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

import anyio
import msgspec
import pytest
from aiohttp import web

from cache import informer
from cache.informer import ExpiredError, Informer
from cache.store import Store, Unknown
from queues.tasks import background_tasks, for_each
from reconciler.kube import watch
from reconciler.kube.client import KubeClient
from reconciler.kube.connection import Connection
from reconciler.kube.watch import ListWatch
from tests.support.transport import client_for, http_server
from tests.support.waiting import eventually


class Record(NamedTuple):
    uid: str
    version: int
    terminating: bool
    size: int


def decode(raw):
    metadata = msgspec.json.decode(raw)["metadata"]
    return metadata["name"], Record(metadata["uid"], int(metadata["resourceVersion"]), False, len(raw))


@pytest.fixture
async def feed(kube, namespace, fault_proxy):
    """The ConfigMaps that `create` makes."""
    async with client_for(fault_proxy) as client:
        yield ListWatch(client, await kube.resource("ConfigMap"), decode, namespace, {"labelSelector": "watched"})


@pytest.fixture
def create(kube, namespace):
    def config_map(name, **data):
        metadata = {"name": name, "labels": {"watched": "yes"}}
        return kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}, namespace)

    return config_map


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(watch, "_PAGE_SIZE", 2)


@asynccontextmanager
async def informed(feed):
    store = Store()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Informer("test", feed, store).run)
        yield store
        tasks.cancel_scope.cancel()


async def holds(store, names):
    await eventually(lambda: store.doubt is None and sorted(key for key, _ in store.items()) == list(names))


async def test_a_batching_watch_lets_events_gather_and_misses_none(feed, create, fault_proxy, monkeypatch):
    gathered, sleep = anyio.Event(), anyio.sleep
    monkeypatch.setattr(anyio, "sleep", lambda seconds: gathered.wait() if seconds == 3600 else sleep(seconds))
    async with informed(replace(feed, batch_period=3600)) as store:
        await fault_proxy.watching(path="/configmaps")
        await create("a")
        await holds(store, "a")
        await for_each("bcdefgh", lambda name: create(name, filler="x" * 100_000))
        assert len(store) == 1
        gathered.set()
        await holds(store, "abcdefgh")


def is_next_page(request):
    return "continue" in request.query


@pytest.mark.usefixtures("small_pages")
async def test_a_paged_list_is_swapped_in_whole_and_the_watch_misses_nothing_since(feed, create, fault_proxy, kube):
    await for_each("abcde", create)
    held = fault_proxy.hold(when=is_next_page)
    async with informed(feed) as store:
        await held.wait()
        assert (len(store), type(store.lookup("a"))) == (0, Unknown)
        await kube.delete("ConfigMap", "a", feed.namespace)
        await create("f")
        held.release()
        await holds(store, "bcdef")
    assert len(fault_proxy.requests(watch=False, when=lambda request: not is_next_page(request))) == 1
    assert len(fault_proxy.requests(when=is_next_page)) >= 2


@pytest.mark.usefixtures("small_pages")
async def test_an_expired_continue_token_starts_the_list_again(feed, create, fault_proxy, kube):
    await for_each("abcde", create)
    fault_proxy.fail(410, reason="Expired", when=is_next_page, count=1)
    held = fault_proxy.hold(when=lambda _: bool(fault_proxy.requests(when=lambda request: request.status == 410)))
    async with informed(feed) as store:
        assert not is_next_page(await held.wait())
        await kube.delete("ConfigMap", "a", feed.namespace)
        held.release()
        await holds(store, "bcde")


async def test_an_expired_watch_is_unknown_until_a_relist_shows_what_was_missed(feed, create, fault_proxy, kube):
    await create("a")
    async with informed(feed) as store:
        await fault_proxy.watching()
        with fault_proxy.drop_events(event=lambda event: event["type"] != "BOOKMARK") as dropped:
            await kube.delete("ConfigMap", "a", feed.namespace)
            await create("b")
            await dropped.wait(2)
        with fault_proxy.hold(watch=False) as relist:
            fault_proxy.expire_watches()
            await relist.wait()
            assert isinstance(store.lookup("a"), Unknown)
        await holds(store, "b")


async def test_bookmarks_move_the_version_from_which_a_quiet_watch_resumes(feed, fault_proxy, kube):
    async with informed(replace(feed, watch_seconds=3)):
        await fault_proxy.watching()
        unwatched = await kube.create(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}}, feed.namespace
        )
        version = int(unwatched["metadata"]["resourceVersion"])
        await eventually(lambda: int(fault_proxy.requests(watch=True)[-1].query["resourceVersion"]) >= version)
    assert len(fault_proxy.requests(watch=False)) == 1


async def test_a_silent_connection_is_given_up_and_its_events_are_made_up_for(feed, create, fault_proxy):
    silenced = fault_proxy.silence_watches(new=True, count=1)
    async with informed(replace(feed, watch_seconds=1)) as store:
        await silenced.wait()
        await create("a")
        await holds(store, "a")
    assert len(fault_proxy.requests(watch=False)) == 2  # the server may have been restored meanwhile


@pytest.mark.slow
async def test_a_watch_is_long_after_bookmarks_and_gives_way_to_a_short_one_if_it_falls_silent(
    feed, create, fault_proxy, kube
):
    def is_long(request):
        return int(request.query.get("timeoutSeconds", 0)) > 3

    silenced = fault_proxy.silence_watches(new=True, when=is_long, count=1)
    states, store = [], Store()
    async with background_tasks() as tasks:
        tasks.start_soon(Informer("test", replace(feed, watch_seconds=3), store, states.append).run)
        await fault_proxy.watching()
        await kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}}, feed.namespace)
        await silenced.wait()
        await create("a")
        await holds(store, "a")
        await eventually(lambda: not is_long(fault_proxy.requests(watch=True)[-1]))  # the list may have brought it
    lengths = [is_long(request) for request in fault_proxy.requests(watch=True)]
    assert not lengths[0]
    assert not lengths[lengths.index(True) + 1]
    assert "silent for 2.4 s" not in str(states)  # that is no failure, so it puts the store in no doubt


async def test_bookmarks_that_stand_still_end_a_long_watch_and_earn_no_other(kube):
    are_long = []

    async def stuck_at_version_7(request):
        are_long.append(int(request.query["timeoutSeconds"]) > 90)
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b'{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}\n')
        if are_long[-1]:
            await anyio.sleep_forever()
        return response

    async with http_server(stuck_at_version_7) as url, KubeClient(Connection(url)) as client:
        stuck, seen = ListWatch(client, await kube.resource("ConfigMap"), decode), []
        for version in (5, 7, 7, 7):
            with anyio.fail_after(30):
                async with stuck.watch(version) as events:
                    seen += [event.version async for event in events]
    assert (are_long, seen) == ([False, True, False, False], [7])


async def test_the_store_is_in_doubt_while_the_server_fails_and_then_catches_up(feed, create, fault_proxy):
    async with informed(feed) as store:
        await fault_proxy.watching()
        with fault_proxy.fail(503) as failing:
            fault_proxy.cut_watches()
            await failing.wait(3)
            await create("a")
            assert isinstance(store.lookup("a"), Unknown)
        await holds(store, "a")


async def test_a_direct_read_from_an_older_history_fails_and_has_the_store_listed_again(feed, create, fault_proxy):
    await create("a")
    async with informed(feed) as store:
        await holds(store, "a")
        await fault_proxy.watching()
        store.put("lost", Record("1", 10**9, False, 0))
        with pytest.raises(ExpiredError, match="went back"):
            await feed.read_into(store, "a", feed.namespace, "a")
        assert isinstance(store.lookup("lost"), Unknown)
        await holds(store, "a")


async def test_a_kind_with_no_watch_and_no_list_version_is_polled(kube, monkeypatch):
    monkeypatch.setattr(informer, "_POLL_INTERVAL", 0.01)
    items = {"a": 5, "b": 7}

    async def projects(_):
        listed = [{"metadata": {"name": name, "uid": name, "resourceVersion": str(at)}} for name, at in items.items()]
        return web.json_response({"metadata": {}, "items": listed})

    async with http_server(projects) as url, KubeClient(Connection(url)) as client:
        feed = ListWatch(client, await kube.resource("Namespace"), decode)
        async with informed(feed) as store:
            await holds(store, "ab")
            del items["b"]
            await holds(store, "a")
            items["c"] = 9
            await feed.read_into(store, "c", "", "c")
            assert store.lookup("c").version == 9
            del items["c"]
            await feed.read_into(store, "c", "", "c")
            assert store.lookup("c") is None


async def test_a_kind_that_the_server_cannot_watch_is_listed(kube):
    def undated(raw):
        return msgspec.json.decode(raw)["metadata"]["name"], Record("", 0, False, 0)

    async with informed(ListWatch(kube.client, await kube.resource("ComponentStatus"), undated)) as store:
        assert await eventually(lambda: isinstance(store.lookup("etcd-0"), Record))


async def test_a_forbidden_kind_is_unknown_and_says_why(feed, fault_proxy):
    fault_proxy.fail(403, message="configmaps is forbidden")
    async with informed(feed) as store:
        await eventually(lambda: store.lookup("a") == Unknown("configmaps is forbidden", lasting=True))


async def test_an_event_of_five_megabytes_arrives(feed, create, fault_proxy, kube):
    async with informed(feed) as store:
        await fault_proxy.watching()
        await create("huge", text="<" * 900_000)  # the server escapes each as six bytes
        await holds(store, ["huge"])
        assert store.lookup("huge").size > 5_000_000
    await kube.delete("ConfigMap", "huge", feed.namespace)
    assert len(fault_proxy.requests(watch=False)) == 1


async def test_a_direct_read_finds_names_with_special_characters_and_dates_an_absence(kube, namespace):
    names = ["a:b", "a,b", "a=b", "a!=b", "a\\b", "a\\", "a b", " a", "a+b&c#d?", "ü☃", "a,metadata.name=a:b"]
    roles = await kube.resource("Role")
    feed, store = ListWatch(kube.client, roles, decode), Store()
    store.replace({}, 1)
    for name in names:
        role = await kube.create(
            {"apiVersion": roles.api_version, "kind": "Role", "metadata": {"name": name}}, namespace
        )
        await feed.read_into(store, name, namespace, name)
        assert store.lookup(name).uid == role["metadata"]["uid"]
    await kube.delete("Role", names[-1], namespace)
    await feed.read_into(store, names[-1], namespace, names[-1])
    store.put(*decode(msgspec.json.encode(role)))  # its event comes late
    assert store.lookup(names[-1]) is None
