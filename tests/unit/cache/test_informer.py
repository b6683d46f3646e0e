"""The informer's timing, on a virtual clock. test_watching.py has it against the real API server."""

from contextlib import asynccontextmanager
from itertools import pairwise
from types import SimpleNamespace

import anyio
import pytest

from cache.informer import Bookmark, ExpiredError, History, Informer, ListWatchError, Page
from cache.store import Store
from tests.support.virtualtime import in_virtual_time


class Feed:
    """Its lists and watches raise their error, if they have one. A watch first gives `events`."""

    def __init__(self, list_error=None, watch_error=None, events=(), lasts=0):
        self.list_error, self.watch_error, self.events, self.lasts = list_error, watch_error, events, lasts
        self.at, self.is_cut, self.history = 10, False, History()
        self.items, self.lists, self.watches = [], [], []

    async def page(self, token):
        self.lists.append(anyio.current_time())
        if self.list_error:
            raise self.list_error
        return Page(self.items, self.at)

    @asynccontextmanager
    async def watch(self, version):
        self.watches.append(anyio.current_time())
        if self.watch_error:
            raise self.watch_error
        yield self._events()

    async def _events(self):
        for event in self.events:
            yield event
        await anyio.sleep(self.lasts)
        if self.is_cut:
            self.is_cut, self.lasts = False, 90
            raise ListWatchError("cut", transient=True)


@asynccontextmanager
async def informed(feed):
    store = Store()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Informer("test", feed, store, grace_period=30).run)
        yield store
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("trouble", "longest"),
    [
        ({"watch_error": ListWatchError("down", transient=True)}, 5),
        ({"watch_error": ListWatchError("forbidden", transient=False)}, 30),
        ({"watch_error": ExpiredError("too old")}, 5),
        ({}, 5),
        ({"events": [Bookmark(10)]}, 5),
    ],
    ids=["down", "refused", "always expired", "ends at once", "repeats itself and ends"],
)
@in_virtual_time
async def test_a_failing_watch_is_tried_less_and_less_often(trouble, longest):
    async with informed(feed := Feed(**trouble)):
        await anyio.sleep(200)
    pauses = [b - a for a, b in pairwise(feed.watches)]
    assert pauses[0] < 0.1
    assert all(longest / 2 <= pause <= longest + 0.01 for pause in pauses[11:])
    assert len(pauses) > 11


@in_virtual_time
async def test_a_quiet_watch_that_the_server_ends_is_resumed_at_once_without_a_list():
    async with informed(feed := Feed(lasts=90)) as store:
        await anyio.sleep(400)
    assert feed.watches == pytest.approx([0, 90, 180, 270, 360], abs=0.01)
    assert (len(feed.lists), store.doubt) == (1, None)


@pytest.mark.parametrize("error", [ListWatchError("down", transient=True), ExpiredError("too old")], ids=repr)
@in_virtual_time
async def test_a_passing_fault_counts_as_lasting_after_a_while_and_ends_by_itself(error):
    async with informed(feed := Feed(list_error=error, lasts=90)) as store:
        await anyio.sleep(29)
        assert not store.doubt.lasting
        await anyio.sleep(7)
        assert store.doubt.lasting
        feed.list_error = None
        await anyio.sleep(6)
        assert store.doubt is None


@in_virtual_time
async def test_a_refusal_is_lasting_at_once_and_is_followed_by_a_new_list():
    async with informed(feed := Feed(lasts=10)) as store:
        await anyio.sleep(1)
        feed.list_error = feed.watch_error = ListWatchError("forbidden", transient=False)
        await anyio.sleep(10)
        assert store.doubt.lasting
        feed.list_error, feed.watch_error, feed.at = None, None, 3  # and from an older backup at that
        await anyio.sleep(31)
        assert (store.doubt, store.position) == (None, 3)


@in_virtual_time
async def test_a_restore_is_noticed_though_the_server_has_passed_its_old_version_again():
    feed = Feed(lasts=10)
    feed.items = [("a", SimpleNamespace(uid="1", version=9))]
    async with informed(feed) as store:
        await anyio.sleep(1)
        feed.list_error = feed.watch_error = ListWatchError("down", transient=True)
        await anyio.sleep(10)
        feed.items = [("a", SimpleNamespace(uid="1", version=4))]
        feed.list_error, feed.watch_error, feed.at = None, None, 12
        await anyio.sleep(6)
        assert store.lookup("a").version == 4


@in_virtual_time
async def test_an_unexpected_exception_puts_the_store_in_doubt_until_it_has_passed():
    async with informed(feed := Feed(list_error=KeyError(), lasts=90)) as store:
        await anyio.sleep(1)
        assert "KeyError" in store.doubt.reason
        feed.list_error = None
        await anyio.sleep(6)
        assert store.doubt is None


@pytest.mark.parametrize(("quiet_for", "lists"), [(0.5, 1), (30, 2)])
@in_virtual_time
async def test_a_cut_watch_is_resumed_unless_the_server_may_have_restarted_unseen(quiet_for, lists):
    feed = Feed(lasts=quiet_for)
    feed.is_cut = True
    async with informed(feed) as store:
        await anyio.sleep(60)
    assert (len(feed.lists), len(feed.watches), store.doubt) == (lists, 2, None)
