"""The resource tree. An app's own objects show the controller's verdicts; the rest are judged as they are read."""

from reconciler.compare.health.fields import number, text
from reconciler.compare.summary import template_images
from reconciler.control.health_judge import HealthJudge
from reconciler.insight.family import Member
from reconciler.insight.pods import pod_info
from reconciler.insight.results import Node, Ref
from reconciler.model.objects import POD, Obj, split_api_version

_REPLICATED = ("Deployment", "StatefulSet", "ReplicaSet", "Rollout")


async def node_of(member: Member, judge: HealthJudge) -> Node:
    entry, obj = member.entry, member.obj
    health, message = text(entry, "health", "status"), text(entry, "health", "message")
    if not health and obj and (judged := (await judge.assess(obj)).health):
        health, message = judged.status.value, judged.message
    return Node(
        ref=Ref.of(member.key),
        version=entry.get("version") or split_api_version(text(obj, "apiVersion"))[1],
        sync=entry.get("status", ""),
        health=health,
        message=message,
        info=_info(member, obj) if obj else "",
        hook=bool(entry.get("hook")),
        requires_pruning=bool(entry.get("requiresPruning")),
        wave=entry.get("syncWave", 0),
        images=tuple(template_images(obj)) if obj else (),
        created_at=text(obj, "metadata", "creationTimestamp"),
        children=tuple([await node_of(child, judge) for child in member.children]),
    )


def _info(member: Member, obj: Obj) -> str:
    if member.key.group_kind == POD:
        return pod_info(obj)
    if member.key.kind in _REPLICATED:
        return f"{number(obj, 'status', 'readyReplicas')}/{number(obj, 'spec', 'replicas')} ready"
    if member.key.kind == "DaemonSet":
        return f"{number(obj, 'status', 'numberReady')}/{number(obj, 'status', 'desiredNumberScheduled')} ready"
    return ""
