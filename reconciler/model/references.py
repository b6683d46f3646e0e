"""The other objects that a manifest names, by the field names that Kubernetes' APIs use for that."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from reconciler.model.objects import text

_NAMES = {
    "claimName": "PersistentVolumeClaim",
    "gatewayClassName": "GatewayClass",
    "ingressClassName": "IngressClass",
    "priorityClassName": "PriorityClass",
    "secretName": "Secret",
    "serviceAccountName": "ServiceAccount",
    "storageClassName": "StorageClass",
}
# How the name of a field starts, and the kind that it refers to unless it says otherwise.
_DEFAULT_KINDS = {
    "backendRef": "Service",
    "configMap": "ConfigMap",
    "issuerRef": "Issuer",
    "parentRef": "Gateway",
    "scaleTargetRef": "Deployment",
    "secretStoreRef": "SecretStore",
    "secret": "Secret",
    "service": "Service",
}


class Reference(NamedTuple):
    kind: str
    name: str


def references(value: Any, field: str = "") -> Iterator[Reference]:
    """Leaves out those that are marked optional."""
    if isinstance(value, list):
        for item in value:
            yield from references(item, field)
    elif isinstance(value, dict) and value.get("optional") is not True:
        yield from (Reference(kind, text(value, name)) for name, kind in _NAMES.items() if text(value, name))
        if field.endswith(("Ref", "Refs")) or field in _DEFAULT_KINDS:
            implied = next((kind for start, kind in _DEFAULT_KINDS.items() if field.startswith(start)), "")
            yield Reference(text(value, "kind") or implied, text(value, "name"))
        for name, part in value.items():
            yield from references(part, name)
