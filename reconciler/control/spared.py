"""The Namespaces and CRDs that the deletion of a hook or of an app must leave, or leave for later."""

from dataclasses import replace

import msgspec

from cache.informer import FeedError
from cache.store import Unknown
from queues.fanout import for_each
from reconciler.compare.desired import Desired
from reconciler.control.cascades import Cascades
from reconciler.control.live.cluster import Cluster
from reconciler.control.live.records import Cached, metadata_of
from reconciler.control.runtime import Deletion, Runtime
from reconciler.kube.resource import ApiResource
from reconciler.kube.watch import KubeFeed
from reconciler.model.objects import CRD, NAMESPACE, Obj, ObjectKey, annotations_of
from reconciler.model.traits import traits_of
from reconciler.sync.snapshot import Snapshot


async def with_spared(
    runtime: Runtime, snapshot: Snapshot, desired: Desired | None, deletion: Deletion | None
) -> Snapshot:
    assert runtime.context
    assert runtime.view
    cluster = runtime.view.cluster
    present = [live for live in snapshot.present() if live.key.group_kind in (CRD, NAMESPACE)]
    hooks = [live.key for live in present if live.key in runtime.hooks]
    owned = [live.key for live in present if deletion and live.belongs_to(snapshot.instance) and not live.terminating]
    cascades = Cascades(runtime.shared.applications, runtime.key, runtime.context, cluster)
    spared = await cascades.of({*hooks, *owned}, desired, frozenset())
    for key in hooks:
        if key.group_kind == NAMESPACE and (inside := snapshot.ordinary_object_in(key.name)):
            spared.setdefault(key, f"deleting {key} would delete {inside}")
    for_now = set()
    for key in (key for key in owned if key.group_kind == NAMESPACE):
        assert deletion
        if key in spared:
            deletion.kept_in.pop(key, None)  # its users may leave something behind
            if cascades.leaving_tenant(key):
                for_now.add(key)
        elif isinstance(kept := await _search_once(cluster, key, deletion), Unknown):
            spared[key] = f"what {key} holds cannot be seen: {kept.reason}"
            for_now.add(key)
        elif kept:
            spared[key] = f"deleting {key} would delete {kept}, which is marked to be kept"
    return replace(snapshot, spared=spared, spared_for_now=for_now)


async def _search_once(cluster: Cluster, namespace: ObjectKey, deletion: Deletion) -> ObjectKey | Unknown | None:
    if namespace not in deletion.kept_in:
        if isinstance(kept := await _kept_in(cluster, namespace.name), Unknown):
            return kept
        deletion.kept_in[namespace] = kept
    return deletion.kept_in[namespace]


async def _kept_in(cluster: Cluster, namespace: str) -> ObjectKey | Unknown | None:
    """Asks the cluster, since an app that has gone leaves no record of what it kept."""
    await cluster.rediscover()
    if isinstance(discovery := cluster.discovery, Unknown):
        return discovery
    kept: list[ObjectKey] = []
    failures: list[str] = []

    async def search(resource: ApiResource) -> None:
        def decode(raw: msgspec.Raw) -> tuple[bool, Cached]:
            metadata = metadata_of(raw)
            if _is_to_be_kept(msgspec.json.decode(raw)):
                kept.append(ObjectKey(*resource.group_kind, namespace, metadata.name))
            return True, Cached.of(metadata)

        try:
            async for _ in KubeFeed(cluster.client, resource, decode, namespace, metadata_only=True).pages():
                pass
        except FeedError as error:
            if not error.forbidden:  # no app can have deployed a forbidden kind
                failures.append(f"{resource.kind}: {error}")

    stored = (each for each in discovery.resources() if each.namespaced and "watch" in each.verbs)
    await for_each((each for each in stored if each.kind != "Event"), search)
    return min(kept) if kept else Unknown(min(failures)) if failures else None


def _is_to_be_kept(obj: Obj) -> bool:
    metadata, traits = obj["metadata"], traits_of(annotations_of(obj))
    # A ReplicaSet has the annotations that its Deployment once had.
    goes_anyway = metadata.get("ownerReferences") or metadata.get("deletionTimestamp")
    return not goes_anyway and traits.outlives_app()
