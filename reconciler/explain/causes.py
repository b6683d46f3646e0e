"""Follows one object down to what holds it up: a finalizer, a container, or an event. Pure."""

import shlex
from collections.abc import Iterator, Sequence

from reconciler.explain.pods import Cause, pod_causes
from reconciler.explain.results import Event
from reconciler.explain.tree import TreeNode
from reconciler.model.conditions import clip
from reconciler.model.objects import HOOK_FINALIZER, POD, ObjectKey, dig, text

_MOST_EVENTS = 3
_MOST_CAUSES = 6
_LONGEST_CAUSE = 600


def kubectl_name(key: ObjectKey) -> str:
    place = ["-n", key.namespace] if key.namespace else []
    return shlex.join([*place, str(key.group_kind).lower(), key.name])


def causes_of(root: TreeNode, events: Sequence[Event]) -> list[Cause]:
    alike: dict[tuple[str, str], list[tuple[TreeNode, Cause]]] = {}
    with_warnings = {root.key}
    for node in root.walk():
        own = list(_own_causes(node))
        for cause in own:
            alike.setdefault((node.key.kind, cause.text.replace(node.key.name, "")), []).append((node, cause))
        # The old warnings of a Pod that has since recovered explain nothing.
        if own or node.key.group_kind != POD:
            with_warnings.add(node.key)
    causes = []
    for (node, cause), *others in list(alike.values())[:_MOST_CAUSES]:
        more = f" (like {len(others)} more)" if others else ""
        causes.append(Cause(f"{node.key.kind} {node.key.name}{more} {cause.text}", cause.remedy))
    warnings = {e.reason: e for e in reversed(events) if e.type == "Warning" and e.ref.key in with_warnings}
    for event in list(warnings.values())[-_MOST_EVENTS:]:
        times = f", {event.count} times" if event.count > 1 else ""
        causes.append(Cause(f"Event on {event.ref.kind} {event.ref.name} ({event.reason}{times}): {event.message}"))
    return [cause._replace(text=clip(cause.text, _LONGEST_CAUSE)) for cause in causes]


def _own_causes(node: TreeNode) -> Iterator[Cause]:
    if node.obj is None:
        return
    if not (deleted := text(node.obj, "metadata", "deletionTimestamp")):
        yield from pod_causes(node.obj) if node.key.group_kind == POD else ()
        return
    finalizers = [name for name in dig(node.obj, "metadata", "finalizers") or () if name != HOOK_FINALIZER]
    name = kubectl_name(node.key)
    if foreign := [each for each in finalizers if each != "foregroundDeletion"]:
        yield Cause(
            f"has been terminating since {deleted}, held by the finalizer {', '.join(foreign)}",
            f"Check the controller that owns the finalizer. If that is gone, take it off: `kubectl edit {name}`.",
        )
    elif node.key.group_kind == POD:
        remedy = f"If it does not stop by then, look at its node: `kubectl describe {name}`."
        yield Cause(f"is shutting down, and its grace period ends at {deleted}", remedy)
    else:
        yield Cause(f"has been terminating since {deleted}, until what it owns or holds is gone")
