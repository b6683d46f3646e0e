import os

import anyio
import pytest
from redis.asyncio import Redis

from cache.manifests import BadRedisUrlError, CachedRender, open_manifest_cache
from cache.manifests.sealing import Sealer

SECRET = b"shared between replicas"
RENDER = CachedRender("Helm", (b'{"kind":"Secret","data":{"password":"aHVudGVyMg=="}}', b'{"kind":"Service"}'))
SMALLER = CachedRender("Helm", RENDER.manifests[:1])
EMPTY = CachedRender("Helm", ())
SEALER = Sealer(SECRET)
GOOD = SEALER.seal("key", RENDER)
NAME = SEALER.name("key")


@pytest.fixture
async def redis(redis_server):
    async with Redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture
async def cache(redis_server):
    async with open_manifest_cache(redis_server.url, SECRET, deadline=60, pause=0) as opened:
        yield opened


def failed_commands(cache):
    return {name: count for (name, failed), count in cache.stats.commands.items() if failed}


async def test_replicas_share_entries_that_redis_cannot_read(cache, redis, redis_server):
    large = CachedRender("Helm", (os.urandom(200_000).hex().encode(),))
    await cache.put("key", RENDER)
    await cache.put("large", large)
    async with open_manifest_cache(redis_server.url, SECRET, deadline=60) as other:
        assert (await other.get("key"), await other.get("large")) == (RENDER, large)
    assert b"aHVudGVy" not in await redis.get(NAME)
    assert await redis.ttl(NAME) > 0


async def test_an_empty_render_is_never_stored(cache, redis):
    await cache.put("key", EMPTY)
    assert await redis.keys() == []


BAD_ENTRIES = {
    "no bytes": (b"", "empty"),
    "no objects": (SEALER.seal("key", EMPTY), "empty"),
    "cut in the header": (GOOD[:10], "truncated"),
    "cut in the body": (GOOD[:-1], "truncated"),
    "extended": (GOOD + b"x", "authentication"),
    "swapped with another key's": (SEALER.seal("other", RENDER), "authentication"),
    "under another secret": (Sealer(b"other").seal("key", RENDER), "authentication"),
    "another object count": (GOOD[:7] + b"\1" + GOOD[8:], "authentication"),
    "older format": (b"LSM0" + GOOD[4:], "format"),
    "plain JSON": (b'[{"kind":"Service"}]', "format"),
}


@pytest.mark.parametrize(("entry", "reason"), BAD_ENTRIES.values(), ids=BAD_ENTRIES)
async def test_a_bad_entry_is_dropped_counted_and_replaced(cache, redis, entry, reason):
    await redis.set(NAME, entry)
    assert await cache.get("key") is None
    assert cache.stats.dropped == {reason: 1}
    assert not await redis.exists(NAME)
    await cache.put("key", RENDER)
    assert await cache.get("key") == RENDER


async def test_no_changed_byte_goes_unnoticed(cache, redis):
    for index in range(len(GOOD)):
        await redis.set(NAME, GOOD[:index] + bytes([GOOD[index] ^ 1]) + GOOD[index + 1 :])
        assert await cache.get("key") is None
    assert cache.stats.dropped.total() == len(GOOD)


async def test_a_value_of_another_redis_type_is_dropped(cache, redis):
    await redis.lpush(NAME, "item")
    assert await cache.get("key") is None
    assert not await redis.exists(NAME)


async def test_readers_share_round_trips_and_each_gets_its_own_answer(cache, redis):
    entries = {f"key-{number}": CachedRender("Helm", (b"%d" % number,)) for number in range(100)}
    for key, render in entries.items():
        await cache.put(key, render)
    spoilt = dict.fromkeys(["key-0", "key-40"])  # the first of a batch, and one in the middle
    for key in spoilt:
        await redis.delete(SEALER.name(key))
        await redis.lpush(SEALER.name(key), "item")
    found = {}

    async def read(key):
        found[key] = await cache.get(key)

    async with anyio.create_task_group() as readers:
        for key in (*entries, "absent"):
            readers.start_soon(read, key)
    assert found == entries | spoilt | {"absent": None}
    assert cache.stats.dropped == {"format": 2}
    assert len(await redis.client_list()) < 20  # alone, each reader would take a connection, up to 64


async def test_a_flush_is_a_miss(cache, redis):
    await cache.put("key", RENDER)
    await redis.flushall()
    assert await cache.get("key") is None


async def test_a_full_redis_still_serves_what_it_has(redis, redis_server):
    async with open_manifest_cache(redis_server.url, SECRET, deadline=60, pause=3600) as cache:
        await cache.put("key", RENDER)
        await redis.config_set("maxmemory", 1)
        await cache.put("new", RENDER)
        assert (await cache.get("key"), await cache.get("new")) == (RENDER, None)
        assert failed_commands(cache) == {"set": 1}


async def test_an_outage_is_a_miss_and_the_cache_recovers(cache, redis_server):
    await cache.put("key", RENDER)
    await redis_server.stop()
    await cache.put("key", RENDER)
    assert await cache.get("key") is None
    await redis_server.start()
    await cache.put("key", RENDER)
    assert await cache.get("key") == RENDER


async def test_a_redis_that_does_not_answer_is_left_alone_for_a_while(redis_server, redis):
    await redis.set(NAME, GOOD)
    async with open_manifest_cache(redis_server.url, SECRET, deadline=0.05, pause=3600) as cache:
        redis_server.pause()
        assert await cache.get("key") is None
        redis_server.resume()
        assert await cache.get("key") is None
        assert failed_commands(cache) == {"get": 2}


async def test_a_late_answer_is_not_taken_for_the_next_one(redis_server, redis, eventually):
    await redis.mset({NAME: GOOD, SEALER.name("other"): SEALER.seal("other", SMALLER)})
    async with open_manifest_cache(redis_server.url, SECRET, deadline=0.3, pause=0) as cache:
        await eventually(lambda: cache.get("key"))
        redis_server.pause()
        assert await cache.get("key") is None
        redis_server.resume()
        assert await eventually(lambda: cache.get("other")) == SMALLER
        assert not cache.stats.dropped


async def test_an_entry_doubted_during_an_outage_stays_gone(cache, redis, redis_server):
    await redis_server.stop()
    await cache.distrust("key")
    await redis_server.start()
    await redis.set(NAME, GOOD)
    assert await cache.get("key") is None
    assert not await redis.exists(NAME)


async def test_the_memory_cache_forgets_the_least_recently_used():
    async with open_manifest_cache(None, SECRET, memory_bytes=25_000) as cache:
        for key in "abc":
            await cache.put(key, CachedRender("Helm", (os.urandom(10_000),)))
            await cache.get("a")
        assert [bool(await cache.get(key)) for key in "abc"] == [True, False, True]


@pytest.mark.parametrize(
    "url",
    [
        "http://:hunter2@127.0.0.1",
        "hunter2",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@",
        "redis://:hunter2@127.0.0.1/zero",
        "redis://127.0.0.1?hunter2=1",
    ],
)
async def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(BadRedisUrlError, match="the Redis URL is not valid") as raised:
        async with open_manifest_cache(url, SECRET):
            pass
    assert "hunter2" not in str(raised.value)
