"""What an app's `status.summary` is made of: the Pods and images of its objects, and their addresses."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from reconciler.model.decoding import parse_bool
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import (
    ARGO,
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    POD,
    REPLICA_SET,
    ROLLOUT,
    STATEFUL_SET,
    GroupKind,
    Obj,
    annotation,
    dig,
    kind_of,
    mappings,
    number,
    text,
)
from reconciler.model.pods import ROLLOUT_HASH, TEMPLATE_HASH, PodFacts, Selector

_REPLICATION_CONTROLLER = GroupKind("", "ReplicationController")
_OWN_PODS_DIRECTLY = frozenset(
    {
        _REPLICATION_CONTROLLER,
        DAEMON_SET,
        REPLICA_SET,
        STATEFUL_SET,
        GroupKind("batch", "Job"),
    }
)
# These own ReplicaSets named <their name>-<the value of this label>.
_HASH_LABELS = {
    DEPLOYMENT: TEMPLATE_HASH,
    ROLLOUT: ROLLOUT_HASH,
}
POD_MAKERS = frozenset({CRON_JOB, *_OWN_PODS_DIRECTLY, *_HASH_LABELS})

_LONGEST_NAME = 253
_LINK_PREFIX = "link." + ARGO
_DEFAULT_PORTS = {80: "http", 443: "https"}


def pod_selector(obj: Obj) -> Selector | None:
    """Matches every Pod that the object makes, and perhaps others. None for a kind that makes none."""
    kind = kind_of(obj)
    spec = dig(obj, "spec", "selector")
    if kind == CRON_JOB:
        # Not its template's labels: Jobs from before a change of template are still its own.
        spec = {"matchExpressions": [{"key": "job-name", "operator": "Exists"}]}
    elif kind == ROLLOUT and not spec:  # it has the selector of the Deployment that it refers to
        spec = {"matchExpressions": [{"key": ROLLOUT_HASH, "operator": "Exists"}]}
    elif kind == _REPLICATION_CONTROLLER:
        spec = {"matchLabels": spec}
    try:
        return Selector.from_spec(spec) if spec and kind in POD_MAKERS else None
    except InvalidSpecError:
        return None


class PodOwner(NamedTuple):
    """Tells an object's Pods from others under the same selector, even when what stood between them is gone."""

    kind: GroupKind
    namespace: str
    name: str
    selector: Selector

    @classmethod
    def of(cls, obj: Obj) -> Self | None:
        selector = pod_selector(obj)
        if selector is None:
            return None
        return cls(kind_of(obj), text(obj, "metadata", "namespace"), text(obj, "metadata", "name"), selector)

    def selects(self, pod: PodFacts) -> bool:
        return pod.namespace == self.namespace and self.selector.matches(pod.labels)

    def owns(self, pod: PodFacts) -> bool:
        # By name, not UID: the Pods of a workload that was deleted and created again are still its predecessors.
        return self._names_us(pod) and self.selects(pod)

    def _names_us(self, pod: PodFacts) -> bool:
        if self.kind == CRON_JOB:
            parent, _, minute = pod.owner_name.rpartition("-")
            return pod.owner_kind == "Job" and parent == self.name and minute.isdecimal()
        if label := _HASH_LABELS.get(self.kind):
            suffix = "-" + pod.labels.get(label, "")
            return (
                pod.owner_kind == "ReplicaSet" and pod.owner_name == self.name[: _LONGEST_NAME - len(suffix)] + suffix
            )
        return pod.owner_kind == self.kind.kind and pod.owner_name == self.name


def template_images(obj: Obj) -> list[str]:
    """The images that a Pod, or the Pod template of any other object, names."""
    spec = obj.get("spec")
    if kind_of(obj) != POD:
        spec = dig(dig(spec, "jobTemplate", "spec") or spec, "template", "spec")
    containers = mappings(spec, "initContainers") + mappings(spec, "containers")
    return sorted({image for container in containers if (image := text(container, "image"))})


def external_urls(obj: Obj) -> list[str]:
    urls = set(_links(obj))
    if not parse_bool(annotation(obj, ARGO + "ignore-default-links")):
        match kind_of(obj):
            case ("networking.k8s.io" | "extensions", "Ingress"):
                urls.update(_ingress_urls(obj))
            case ("", "Service") if text(obj, "spec", "type") == "LoadBalancer":
                urls.update(_service_urls(obj))
    return sorted(urls)


def _links(obj: Obj) -> Iterator[str]:
    """Each is `url` or `title|url`. Only web addresses pass, because a dashboard makes links of them."""
    annotations = dig(obj, "metadata", "annotations")
    for name, link in annotations.items() if isinstance(annotations, dict) else ():
        is_link = name.startswith(_LINK_PREFIX) and isinstance(link, str)
        if is_link and link.split("|", 1)[-1].lower().startswith(("http://", "https://")):
            yield link


def _addresses(obj: Obj) -> list[str]:
    found = (text(each, "hostname") or text(each, "ip") for each in mappings(obj, "status", "loadBalancer", "ingress"))
    return [f"[{address}]" if ":" in address else address for address in found if address]


def _ingress_urls(obj: Obj) -> Iterator[str]:
    scheme = "https" if mappings(obj, "spec", "tls") else "http"
    for rule in mappings(obj, "spec", "rules"):
        if host := text(rule, "host") or next(iter(_addresses(obj)), ""):
            for path in mappings(rule, "http", "paths"):
                yield f"{scheme}://{host}{text(path, 'path').removesuffix('*')}"


def _service_urls(obj: Obj) -> Iterator[str]:
    """Only for ports that are known to speak HTTP."""
    for port in mappings(obj, "spec", "ports"):
        at = number(port, "port")
        scheme = text(port, "appProtocol") or _DEFAULT_PORTS.get(at) or text(port, "name")
        if scheme in ("http", "https"):
            suffix = "" if _DEFAULT_PORTS.get(at) == scheme else f":{at}"
            yield from (f"{scheme}://{address}{suffix}" for address in _addresses(obj))
