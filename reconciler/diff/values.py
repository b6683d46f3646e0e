"""Whether the server, given one value, stores another. It knows only habits that are certain; in doubt it says no."""

import re
from fractions import Fraction
from typing import Any, NamedTuple

import msgspec

from reconciler.model.objects import Obj, split_api_version

_BUILT_IN_GROUPS = frozenset({"", "apps", "autoscaling", "batch", "policy"}) | {
    f"{name}.k8s.io"
    for name in (
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "discovery",
        "networking",
        "node",
        "rbac.authorization",
        "scheduling",
        "storage",
    )
}

# Maps whose members have nothing to do with each other, and may each have another writer.
SHARED_MAPS = frozenset({"metadata", "annotations", "labels", "data", "binaryData"})


def _places(table: dict[str, str], value: Any = None) -> dict[tuple[str, str], Any]:
    """Maps each pair of a parent's name and a field's name to `value`."""
    return {(up, name): value for ups, names in table.items() for up in ups.split() for name in names.split()}


# Fields whose empty value is not stored. Others, such as `emptyDir: {}` or `replicas: 0`, mean something.
_OMITTED_TEXTS = {
    "<root>": "description",
    "metadata": "name namespace",
    "spec": "priorityClassName serviceAccountName serviceAccount hostname subdomain nodeName loadBalancerIP",
    "containers initContainers": "workingDir",
    "env": "value",
    "ports": "hostIP",
    "volumeMounts": "subPath subPathExpr",
    "tolerations": "key value effect operator",
    "subjects": "apiGroup namespace",
    "rules": "host",
    "additionalPrinterColumns": "description format",
}
_OMITTED_FLAGS = {
    "<root>": "globalDefault",
    "spec": "hostNetwork hostPID hostIPC paused publishNotReadyAddresses preserveUnknownFields",
    "containers initContainers": "stdin stdinOnce tty",
    "volumeMounts persistentVolumeClaim": "readOnly",
    "versions": "deprecated",
}
_OMITTED_NUMBERS = {
    "spec": "minReadySeconds",
    "ports": "hostPort nodePort",
    "livenessProbe readinessProbe startupProbe": "initialDelaySeconds",
    "additionalPrinterColumns": "priority",
}
_OMITTED_MAPS = {
    "<root>": "data binaryData parameters",
    "metadata": "annotations labels",
    "spec": "nodeSelector",
    "resources": "limits requests",
    "selector podSelector namespaceSelector objectSelector labelSelector": "matchLabels",
}
_OMITTED = (
    _places(_OMITTED_TEXTS, "")
    | _places(_OMITTED_FLAGS, False)
    | _places(_OMITTED_NUMBERS, 0)
    | _places(_OMITTED_MAPS, {})
)

# What the server adds inside values that are replaced as a whole.
_DEFAULTS: dict[tuple[str, str], Any] = {
    ("fieldRef", "apiVersion"): "v1",
    ("resourceFieldRef", "divisor"): "0",
    ("serviceAccountToken", "expirationSeconds"): 3600,
    ("ports", "protocol"): "TCP",
    ("rules", "scope"): "*",
    ("roleRef", "apiGroup"): "rbac.authorization.k8s.io",
    ("subjects", "apiGroup"): "rbac.authorization.k8s.io",
    ("spec", "volumeMode"): "Filesystem",
    ("volumeClaimTemplates", "apiVersion"): "v1",
    ("volumeClaimTemplates", "kind"): "PersistentVolumeClaim",
    ("volumeClaimTemplates", "status"): {"phase": "Pending"},
}

_QUANTITY_MAPS = frozenset({"limits", "requests", "hard", "capacity", "default", "defaultRequest", "max", "min"})
_QUANTITIES = _places({"emptyDir": "sizeLimit", "resourceFieldRef": "divisor", "target": "value averageValue"})
_QUANTITY = re.compile(r"((?:0|[1-9][0-9]{0,11})(?:\.[0-9]{1,2})?)(m|k|[MGT]|[KMGT]i|)")
_DECIMAL_UNITS = {"T": 10**12, "G": 10**9, "M": 10**6, "k": 10**3, "": 1, "m": Fraction(1, 1000)}
_BINARY_UNITS = {"Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}


class Place(NamedTuple):
    """Where a value sits. An item of a list has the place of the list."""

    parent: str
    name: str
    typed: bool  # whether the server decodes it into one of its own types, and not as free-form JSON

    @classmethod
    def root_of(cls, obj: Obj) -> "Place":
        return cls("", "<root>", split_api_version(str(obj.get("apiVersion")))[0] in _BUILT_IN_GROUPS)

    def child(self, name: str) -> "Place":
        return Place(self.name, name, self.typed and name != "openAPIV3Schema")

    def at(self, field_key: str) -> "Place":
        return self.child(field_key[2:]) if field_key.startswith("f:") else self


def identical(first: Any, second: Any) -> bool:
    """Equality, but for Python's `True == 1`."""
    if first != second:
        return False
    if isinstance(first, dict | list):
        return msgspec.json.encode(first, order="sorted") == msgspec.json.encode(second, order="sorted")
    return isinstance(first, bool) == isinstance(second, bool)


def stored_as(sent: Any, stored: Any, place: Place) -> bool:
    """Whether setting a value to `sent`, as a whole, is known to give `stored`. None stands for absent."""
    if isinstance(sent, dict) and isinstance(stored, dict):
        if not place.typed and sent.keys() != stored.keys():
            return False  # even if the odd one is null
        return identical(sent, stored) or all(
            stored_as(sent.get(name), stored.get(name), place.child(name)) for name in sent.keys() | stored.keys()
        )
    if isinstance(sent, list) and isinstance(stored, list):
        return len(sent) == len(stored) and all(stored_as(*pair, place) for pair in zip(sent, stored, strict=True))
    if identical(sent, stored):
        return True
    if not place.typed:
        return False
    if stored is None:
        return sent == [] or identical(sent, _OMITTED.get(place[:2]))
    if sent is None:
        return identical(_DEFAULTS.get(place[:2]), stored)
    return (place.parent in _QUANTITY_MAPS or place[:2] in _QUANTITIES) and _canonical_quantity(sent) == stored


def _canonical_quantity(sent: Any) -> str | None:
    """The server's spelling of an everyday quantity. It keeps binary and decimal units apart."""
    if not (match := _QUANTITY.fullmatch(str(sent))):
        return None
    units: dict[str, Any] = _BINARY_UNITS if match[2] in _BINARY_UNITS else _DECIMAL_UNITS
    amount = Fraction(match[1]) * units[match[2]]
    if amount == 0:
        return "0"
    if amount >= 10**15:
        return None
    return next((f"{amount // size}{unit}" for unit, size in units.items() if amount % size == 0), None)
