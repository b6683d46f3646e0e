"""The resource tree: an app's objects, with what their controllers made of them, down to Pods.

The app's own objects show the health in its status. The rest are assessed as they are read.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from queues.tasks import for_each
from reconciler.cluster.dependents import DEPENDENT_KINDS
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.health import HealthChecker
from reconciler.explain.pods import pod_info
from reconciler.explain.results import Node, Ref
from reconciler.health.crd import Promise, StatusSchema
from reconciler.model.application import Application, listed_key
from reconciler.model.objects import (
    POD,
    REPLICA_SET,
    GroupKind,
    Obj,
    ObjectKey,
    Scope,
    has_operator,
    mappings,
    number,
    split_api_version,
    text,
)
from reconciler.model.pods import PodFacts
from reconciler.model.summary import POD_MAKERS, PodOwner, pod_selector, template_images

_JOB = GroupKind("batch", "Job")
_MADE_BY_OPERATORS = (*DEPENDENT_KINDS, _JOB)
_NO_PROMISE = StatusSchema(Promise.NONE)
_REPLICATED = ("Deployment", "StatefulSet", "ReplicaSet", "Rollout")
_MOST_SELECTORS = 5  # beyond this many in a namespace, one list is cheaper


@dataclass
class TreeNode:
    key: ObjectKey
    entry: Obj = field(default_factory=dict)  # in status.resources; empty for what a controller made
    obj: Obj | None = None  # None if it is absent, or was not read
    children: list["TreeNode"] = field(default_factory=list)

    def walk(self) -> Iterator["TreeNode"]:
        yield self
        for child in self.children:
            yield from child.walk()


def listed_nodes(app: Application) -> list[TreeNode]:
    return [TreeNode(listed_key(entry), entry) for entry in app.listed_resources]


async def read_tree(reader: DirectReader, roots: list[TreeNode], also: Collection[ObjectKey]) -> None:
    """Fills in the roots that may have Pods, and `also`, with their children. The status says enough about the rest."""
    read = await reader.get_all(root.key for root in roots if _may_have_pods(root.key) or root.key in also)
    objects = {key: obj for key, obj in read.items() if isinstance(obj, dict)}
    for root in roots:
        root.obj = objects.get(root.key)
    made = await _select(reader, _operators_queries(objects))
    owned = {key: obj for key, obj in made.items() if _owner_uids(obj) & set(map(_uid, objects.values()))}
    made |= await _select(reader, _workloads_queries(objects | owned))
    _adopt(roots, {key: obj for key, obj in made.items() if key not in objects})


def _may_have_pods(key: ObjectKey) -> bool:
    return key.group_kind in (POD, *POD_MAKERS) or _is_operated(key)


def _is_operated(key: ObjectKey) -> bool:
    kind = key.group_kind
    return bool(key.namespace) and has_operator(kind) and kind not in POD_MAKERS


def _operators_queries(objects: Mapping[ObjectKey, Obj]) -> Iterator[tuple[Scope, str]]:
    for namespace in {key.namespace for key in objects if _is_operated(key)}:
        yield from ((Scope(kind, namespace), "") for kind in _MADE_BY_OPERATORS)


def _workloads_queries(objects: Mapping[ObjectKey, Obj]) -> Iterator[tuple[Scope, str]]:
    for key, obj in objects.items():
        if selector := pod_selector(obj):
            yield Scope(POD, key.namespace), selector.query
            if key.kind in ("Deployment", "Rollout"):
                yield Scope(REPLICA_SET, key.namespace), selector.query
            elif key.kind == "CronJob":
                yield Scope(_JOB, key.namespace), ""


async def _select(reader: DirectReader, queries: Iterable[tuple[Scope, str]]) -> dict[ObjectKey, Obj]:
    by_scope: dict[Scope, set[str]] = {}
    for scope, labels in queries:
        by_scope.setdefault(scope, set()).add(labels)
    found: dict[ObjectKey, Obj] = {}

    async def select(scope: Scope) -> None:
        selectors = by_scope[scope]
        for labels in {""} if "" in selectors or len(selectors) > _MOST_SELECTORS else selectors:
            found.update(await reader.select(scope, labels))

    await for_each(list(by_scope), select)
    return found


def _uid(obj: Obj | None) -> str:
    return text(obj, "metadata", "uid")


def _owner_uids(obj: Obj) -> set[str]:
    return {text(owner, "uid") for owner in mappings(obj, "metadata", "ownerReferences")}


def _adopt(roots: list[TreeNode], unplaced: dict[ObjectKey, Obj]) -> None:
    by_owner: dict[str, list[ObjectKey]] = {}
    for key, obj in sorted(unplaced.items()):
        for uid in _owner_uids(obj):
            by_owner.setdefault(uid, []).append(key)

    def adopt(parent: TreeNode) -> None:
        keys = [key for key in by_owner.get(_uid(parent.obj), ()) if key in unplaced]
        children = [TreeNode(key, obj=unplaced.pop(key)) for key in keys]
        for child in children:
            adopt(child)
        parent.children = [child for child in children if not _is_retired(child)]

    for root in roots:
        adopt(root)
    # Pods can outlive the ReplicaSet or Job that stood between, and these are just the ones that hold up a rollout.
    strays = {key: PodFacts.decode(msgspec.json.encode(obj)) for key, obj in unplaced.items() if key.group_kind == POD}
    for root in roots:
        if root.obj and (owner := PodOwner.of(root.obj)):
            owned = sorted(key for key, pod in strays.items() if owner.owns(pod))
            root.children += [TreeNode(key, obj=unplaced[key]) for key in owned]


def _is_retired(node: TreeNode) -> bool:
    return node.key.group_kind == REPLICA_SET and not node.children and not number(node.obj, "spec", "replicas")


async def node_of(node: TreeNode, checker: HealthChecker) -> Node:
    entry, obj = node.entry, node.obj
    health, message = text(entry, "health", "status"), text(entry, "health", "message")
    if not health and obj and (assessed := (await checker.assess(obj, _NO_PROMISE)).naming_its_rule()):
        health, message = assessed.status.value, assessed.message
    return Node(
        ref=Ref.of(node.key),
        version=entry.get("version") or split_api_version(text(obj, "apiVersion"))[1],
        sync=entry.get("status", ""),
        health=health,
        message=message,
        info=_info(node, obj) if obj else "",
        hook=bool(entry.get("hook")),
        requires_pruning=bool(entry.get("requiresPruning")),
        wave=entry.get("syncWave", 0),
        images=tuple(template_images(obj)) if obj else (),
        created_at=text(obj, "metadata", "creationTimestamp"),
        children=tuple([await node_of(child, checker) for child in node.children]),
    )


def _info(node: TreeNode, obj: Obj) -> str:
    if node.key.group_kind == POD:
        return pod_info(obj)
    if node.key.kind in _REPLICATED:
        return f"{number(obj, 'status', 'readyReplicas')}/{number(obj, 'spec', 'replicas')} ready"
    if node.key.kind == "DaemonSet":
        return f"{number(obj, 'status', 'numberReady')}/{number(obj, 'status', 'desiredNumberScheduled')} ready"
    return ""
