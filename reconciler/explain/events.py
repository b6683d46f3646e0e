"""The Kubernetes events about an app's objects."""

from collections.abc import Iterable, Mapping

import msgspec

from cache.informer import ListWatchError
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.live_cache import Cached, metadata_of
from reconciler.explain.results import Event, Events, Ref
from reconciler.explain.tree import TreeNode
from reconciler.kube.client import KubeClient
from reconciler.kube.resource import ApiResource
from reconciler.kube.watch import ListWatch
from reconciler.model.objects import Obj, ObjectKey, number, split_api_version, text
from reconciler.model.times import format_time, parse_time

_EVENTS = ApiResource("", "v1", "Event", "events", namespaced=True)
_MOST = 200


async def read_tree_events(reader: DirectReader, roots: Iterable[TreeNode]) -> Events:
    scope = reader.context.cluster.scope
    nodes = (node for root in roots for node in root.walk() if not scope.refusal(node.key.namespace))
    return await read_events(reader.client, {node.key: text(node.obj, "metadata", "uid") for node in nodes})


async def read_events(client: KubeClient, subjects: Mapping[ObjectKey, str]) -> Events:
    """A subject's UID, where it is known, keeps out the events of an earlier object of that name."""
    found, notes = [], []

    def keep(raw: msgspec.Raw) -> tuple[None, Cached]:
        event = msgspec.json.decode(raw)
        key = _subject(event)
        if key in subjects and subjects[key] in ("", text(event, "involvedObject", "uid") or subjects[key]):
            found.append(_event(key, event))
        return None, Cached.of(metadata_of(raw))

    for namespace in sorted({key.namespace for key in subjects}):
        fields = f"involvedObject.namespace={namespace}"
        if len(kinds := {key.kind for key in subjects if key.namespace == namespace}) == 1:
            fields += f",involvedObject.kind={kinds.pop()}"
        # The events of cluster-scoped objects are kept in the default namespace.
        listing = ListWatch(client, _EVENTS, keep).narrowed(namespace or "default", fieldSelector=fields)
        try:
            async for _ in listing.pages():
                pass
        except ListWatchError as error:
            notes.append(f"Cannot read the events in {listing.namespace}: {error}")
    return newest_first(found, notes)


def newest_first(events: Iterable[Event], notes: Iterable[str]) -> Events:
    return Events(tuple(sorted(events, key=lambda event: event.last_seen, reverse=True)[:_MOST]), tuple(notes))


def _subject(event: Obj) -> ObjectKey:
    api_version, *rest = (text(event, "involvedObject", name) for name in ("apiVersion", "kind", "namespace", "name"))
    return ObjectKey(split_api_version(api_version)[0], *rest)


def _event(key: ObjectKey, event: Obj) -> Event:
    stamps = (
        text(event, "series", "lastObservedTime"),
        text(event, "lastTimestamp"),
        text(event, "eventTime"),
        text(event, "metadata", "creationTimestamp"),
    )
    last_seen = format_time(next(filter(None, map(parse_time, stamps)), 0))
    count = number(event, "series", "count") or number(event, "count") or 1
    return Event(Ref.of(key), text(event, "type"), text(event, "reason"), text(event, "message"), count, last_seen)
