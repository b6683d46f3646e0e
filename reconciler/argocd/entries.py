"""Nodes of a resource tree and managed resources, in the JSON that Argo CD's server reads. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from reconciler.diff.manifest import LAST_APPLIED, is_secret
from reconciler.diff.masking import HIDDEN, mask_annotation
from reconciler.model.objects import (
    POD,
    Obj,
    ObjectKey,
    annotation,
    annotations_of,
    dig,
    key_of,
    labels_of,
    mappings,
    number,
    split_api_version,
    text,
)
from reconciler.model.pods import DEPLOYMENT_REVISION
from reconciler.model.summary import external_urls, template_images

_SHOWN_OF_A_SECRET = ("apiVersion", "kind", "metadata", "type", "immutable")


def _filled(fields: Mapping[str, Any]) -> Obj:
    return {name: value for name, value in fields.items() if value}


def reference(obj: Obj) -> Obj:
    version = split_api_version(obj["apiVersion"])[1]
    return _filled({**key_of(obj)._asdict(), "version": version, "uid": text(obj, "metadata", "uid")})


def missing_node(key: ObjectKey, version: str) -> Obj:
    return _filled({**key._asdict(), "version": version, "health": {"status": "Missing"}})


def node(obj: Obj, health: Obj | None, parent: Obj | None) -> Obj:
    is_pod = key_of(obj).group_kind == POD
    revision = annotation(obj, DEPLOYMENT_REVISION) or annotation(obj, "rollout.argoproj.io/revision")
    info = dict(_pod_info(obj)) if is_pod else {"Revision": revision and f"Rev:{revision}"}
    fields = {
        "parentRefs": parent and [parent],
        "info": [{"name": name, "value": value} for name, value in info.items() if value],
        "networkingInfo": _networking(obj, is_pod=is_pod),
        "resourceVersion": text(obj, "metadata", "resourceVersion"),
        "images": is_pod and template_images(obj),
        "health": health,
        "createdAt": text(obj, "metadata", "creationTimestamp"),
    }
    return reference(obj) | _filled(fields)


def _pod_info(pod: Obj) -> Iterator[tuple[str, str]]:
    """The UI goes by these names."""
    containers = mappings(pod, "status", "containerStatuses")
    states = (dig(each, "state", state) for each in containers for state in ("waiting", "terminated"))
    reason = next(filter(None, (text(each, "reason") for each in states)), "")
    leaving = text(pod, "metadata", "deletionTimestamp") and "Terminating"
    yield "Status Reason", leaving or reason or text(pod, "status", "reason") or text(pod, "status", "phase")
    yield "Node", text(pod, "spec", "nodeName")
    ready = sum(each.get("ready") is True for each in containers)
    yield "Containers", f"{ready}/{len(mappings(pod, 'spec', 'containers'))}"
    yield "Restart Count", str(sum(number(each, "restartCount") for each in containers) or "")


def _networking(obj: Obj, *, is_pod: bool) -> Obj:
    key, addresses = key_of(obj), mappings(obj, "status", "loadBalancer", "ingress")
    found: Obj = {"labels": is_pod and labels_of(obj), "externalURLs": external_urls(obj)}
    if key.group_kind == ("", "Service"):
        found |= {"targetLabels": dig(obj, "spec", "selector"), "ingress": addresses}
    elif key.group_kind == ("networking.k8s.io", "Ingress"):
        paths = (path for rule in mappings(obj, "spec", "rules") for path in mappings(rule, "http", "paths"))
        backends = [dig(obj, "spec", "defaultBackend"), *(path.get("backend") for path in paths)]
        names = sorted(set(filter(None, (text(each, "service", "name") for each in backends))))
        targets = [{"kind": "Service", "namespace": key.namespace, "name": name} for name in names]
        found |= {"targetRefs": targets, "ingress": addresses}
    return _filled(found)


def managed_resource(key: ObjectKey, target: Obj | None, live: Obj | None, predicted: Obj | None, *, hook: bool) -> Obj:
    """`predicted` is what a sync would make of `live`."""
    modified, version = predicted is not live, text(live, "metadata", "resourceVersion")
    if any(each and is_secret(each) for each in (target, live)):
        target, live, predicted = _masked([target, live, predicted])
    states = {
        "targetState": target,
        "liveState": live,
        "normalizedLiveState": _without_managers(live),
        "predictedLiveState": _without_managers(predicted),
    }
    fields = {**key._asdict(), "hook": hook, "resourceVersion": version, "modified": modified}
    return _filled(fields) | {name: msgspec.json.encode(state).decode() for name, state in states.items()}


def _without_managers(obj: Obj | None) -> Obj | None:
    return obj and obj | {"metadata": {k: v for k, v in obj["metadata"].items() if k != "managedFields"}}


def _masked(versions: Sequence[Obj | None]) -> list[Obj | None]:
    """Equal values of one key get equal masks and others longer ones, so a diff still shows which keys change."""
    present = [each for each in versions if each]
    seen: dict[tuple[str, str], list[Any]] = {}

    def mask(place: str, name: str, value: Any) -> str:
        if value not in (values := seen.setdefault((place, name), [])):
            values.append(value)
        return "++++" * (2 + values.index(value))

    def mask_all(secret: Obj) -> Obj:
        annotations = {
            name: mask("annotations", name, value) if shown == HIDDEN else shown
            for name, value in annotations_of(secret).items()
            if name != LAST_APPLIED and (shown := mask_annotation(name, value, *present)) is not None
        }
        metadata = {name: value for name, value in secret["metadata"].items() if name != "annotations"}
        public = {name: secret[name] for name in _SHOWN_OF_A_SECRET if name in secret}
        # stringData stays unfolded only if it is malformed.
        parts = (part for name in ("data", "stringData") if isinstance(part := secret.get(name), dict))
        data = {name: mask("data", name, value) for part in parts for name, value in part.items()}
        return public | {"metadata": metadata | _filled({"annotations": annotations})} | _filled({"data": data})

    return [each and mask_all(each) for each in versions]
