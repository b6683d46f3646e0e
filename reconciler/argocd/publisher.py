"""Writes each app's entries, and each cluster's, to Argo CD's Redis.

It is a controller of its own, so no sync waits for it, and it reads nothing from there but whether its own marker is
still set. If that is gone, Redis has been flushed, and everything is written again.

An empty entry would pass for "nothing differs", so what is not known has no entry. Argo CD's server then reports the
app's error, or asks for a refresh.
"""

import gzip
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

import anyio
import msgspec
import structlog
from anyio import to_thread
from redis.asyncio import Redis
from redis.asyncio.client import Pipeline
from redis.exceptions import RedisError

from cache.index import Multimap
from queues.controller import RETRY, Controller, Done, RequeueAfter, Result
from queues.work_queue import Priority
from reconciler.argocd.app_state import AppState, is_invalid
from reconciler.cluster.clusters import Cluster
from reconciler.cluster.index import Topic
from reconciler.cluster.live_cache import LiveCache
from reconciler.controllers.application.reconciler import ApplicationReconciler
from reconciler.kube.discovery import Discovery
from reconciler.model.application import AppKey, Application
from reconciler.model.objects import Obj
from reconciler.model.times import format_time

log = structlog.get_logger()

_CACHE_VERSION = "1.8.3"  # of Argo CD's entries, unchanged up to 3.6
_EXPIRY = 3600
_RENEW_AFTER = _EXPIRY / 2
_CHECK_EVERY = 3
_TIMEOUT = 5
_REFRESH_TIMEOUT = 1
_BATCHING = 0.1  # a rollout's events come in bursts
_TREE, _MANAGED = "app|resources-tree|", "app|managed-resources|"


@dataclass
class _Published:
    cache: LiveCache
    uids: set[str] = field(default_factory=set)
    versions: dict[str, Hashable] = field(default_factory=dict)
    renew_at: float = 0
    answer: Application | None = None  # to a refresh, until it has been saved
    writing: anyio.Lock = field(default_factory=anyio.Lock)


class Publisher:
    def __init__(self, redis: Redis, params: Callable[[], Mapping[str, str]]) -> None:
        self._redis = redis
        self._params = params  # of argocd-cmd-params-cm
        self._controller: Controller[AppKey, None] = Controller(workers=2)
        self._apps: dict[AppKey, _Published] = {}
        self._by_uid: Multimap[str, AppKey] = Multimap()
        self._clusters: dict[str, tuple[Obj, float]] = {}
        self._reconciler: ApplicationReconciler | None = None
        self._is_down = False

    def enqueue(self, key: AppKey) -> None:
        self._controller.enqueue(key, Priority.EVENT, _BATCHING)

    def on_child(self, owner_uid: str) -> None:
        for key in self._by_uid[owner_uid]:
            self.enqueue(key)

    async def before_answering_refresh(self, answer: Application) -> None:
        """Argo CD's server asks for a refresh when it lacks an entry, and reads again as soon as that is answered."""
        if published := self._apps.get(answer.key):
            published.renew_at = 0
        if self._reconciler and not self._is_down:
            with anyio.move_on_after(_REFRESH_TIMEOUT):
                try:
                    await self._publish(answer.key, answer)
                except Exception:  # the refresh must be answered all the same
                    log.exception("publishing crashed")

    async def run(self, reconciler: ApplicationReconciler) -> None:
        self._reconciler = reconciler
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._controller.run, self._publish)
            marker = f"lockstep|published|{uuid.uuid4().hex}"
            while True:
                if not await self._renew(self._name(marker)):  # other settings give another name, and so a new start
                    self._start_over()
                await self._publish_clusters(reconciler)
                await anyio.sleep(_CHECK_EVERY)

    async def _renew(self, marker: str) -> bool:
        """False if it had gone. An outage says nothing of that."""
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.set(marker, "", ex=_EXPIRY, get=True)
        return await self._send(pipeline) != [None]

    def _start_over(self) -> None:
        self._clusters.clear()
        for key, published in self._apps.items():
            published.renew_at = 0
            self.enqueue(key)

    async def _publish(self, key: AppKey, answer: Application | None = None) -> Result:
        assert self._reconciler
        dependencies, app = self._reconciler.dependencies, self._reconciler.in_charge_of(key)
        record, instance = dependencies.applications.last_seen(key), key.instance(dependencies.namespace)
        if app is None or app.reader is None or record is None:
            was_ours = self._forget(key)
            is_gone = was_ours and record is None and not dependencies.applications.doubt
            if is_gone or (app and record and is_invalid(answer or record.open())):
                await self._write(dict.fromkeys((_TREE + instance, _MANAGED + instance)))
            return Done()
        cache = app.reader.cluster.live
        if key not in self._apps or self._apps[key].cache is not cache:
            self._forget(key)
            self._apps[key] = _Published(cache)
        async with (published := self._apps[key]).writing:
            record, answer = dependencies.applications.last_seen(key) or record, answer or published.answer
            is_unsaved = answer and answer.raw["metadata"]["resourceVersion"] == str(record.version)
            published.answer = answer if is_unsaved else None
            stored = published.answer or record.open()
            state = AppState.of(stored, app.reader, app.target.render)
            self._follow(key, published, state)
            if (now := anyio.current_time()) >= published.renew_at:
                published.versions, published.renew_at = {}, now + _RENEW_AFTER
            versions = {_TREE: state.version(with_children=True), _MANAGED: state.version(with_children=False)}
            builders = {_TREE: state.tree, _MANAGED: state.managed_resources}
            known, published.versions = published.versions, {}  # until they are written
            changed: dict[str, object] = {
                name + instance: await builders[name]() for name in versions if known.get(name) != versions[name]
            }
            if changed and not await self._write(changed, notify=_MANAGED + instance):
                return RETRY
            published.versions = versions
            return RequeueAfter(max(0, published.renew_at - now))

    def _follow(self, key: AppKey, published: _Published, state: AppState) -> None:
        scopes, uids = set(state.scopes), state.uids
        topics: set[Topic] = {*scopes, *(scope.kind for scope in scopes)}
        published.cache.index.declare(key, "tree", topics)
        for scope in scopes:
            published.cache.store_for(scope)
        for uid in published.uids - uids:
            self._by_uid.discard(uid, key)
        for uid in uids - published.uids:
            self._by_uid.add(uid, key)
        published.uids = uids

    def _forget(self, key: AppKey) -> bool:
        if published := self._apps.pop(key, None):
            published.cache.index.declare(key, "tree", frozenset())
            for uid in published.uids:
                self._by_uid.discard(uid, key)
        return published is not None

    async def _publish_clusters(self, reconciler: ApplicationReconciler) -> None:
        dependencies, now = reconciler.dependencies, anyio.current_time()
        apps = Counter(record.destination.rstrip("/") for _, record in dependencies.applications.records())
        before, self._clusters = self._clusters, {}
        for cluster in list(dependencies.clusters):
            server = cluster.spec.server
            info = _cluster_info(cluster, sum(apps[name] for name in {server, cluster.spec.name}))
            last, renew_at = before.get(server, (None, 0.0))
            if info != last or now >= renew_at:
                at = format_time(dependencies.clock())
                stamped = info | {"connectionState": info["connectionState"] | {"attemptedAt": at}}
                if not await self._write({f"cluster|info|{server}": stamped}):
                    continue
                renew_at = now + _RENEW_AFTER
            self._clusters[server] = info, renew_at

    def _name(self, name: str) -> str:
        params = self._params()
        suffix = "" if params.get("redis.compression") == "none" else ".gz"
        return f"{params.get('redis.key.prefix', '')}{name}|{_CACHE_VERSION}{suffix}"

    async def _write(self, values: Mapping[str, object], notify: str = "") -> bool:
        """None deletes an entry."""
        pipeline = self._redis.pipeline(transaction=False)
        for name, value in values.items():
            key, body = self._name(name), msgspec.json.encode(value)
            if value is None:
                pipeline.delete(key)
            else:
                pipeline.set(
                    key, await to_thread.run_sync(gzip.compress, body, 1) if key.endswith(".gz") else body, ex=_EXPIRY
                )
        if notify:
            pipeline.publish(f"{notify}|{_CACHE_VERSION}", "")
        return await self._send(pipeline) is not None

    async def _send(self, pipeline: Pipeline) -> list[object] | None:
        try:
            with anyio.fail_after(_TIMEOUT):
                replies: list[object] = await pipeline.execute()
        except (RedisError, OSError) as error:
            if not self._is_down:
                log.warning("cannot publish to Argo CD's Redis", error=str(error) or "no answer in time")
            self._is_down = True
            return None
        self._is_down = False
        return replies


def _cluster_info(cluster: Cluster, apps: int) -> Obj:
    discovery = cluster.discovery
    found: Obj = {"applicationsCount": apps}
    if not isinstance(discovery, Discovery):
        return found | {
            "connectionState": {"status": "Failed" if discovery.lasting else "Unknown", "message": discovery.reason}
        }
    state = (
        {"status": "Successful", "message": ""}
        if cluster.reachable
        else {"status": "Failed", "message": "it does not answer"}
    )
    capabilities = discovery.capabilities
    return found | {
        "connectionState": state,
        "serverVersion": capabilities.kube_version,
        "apiVersions": capabilities.api_versions,
    }
