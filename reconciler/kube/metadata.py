"""The rules for names, labels and annotations that an API server enforces and its OpenAPI does not state. Pure."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from reconciler.kube.resource import is_path_segment
from reconciler.kube.schema import field_path
from reconciler.model.objects import GroupKind, Obj, dig, group_kind_of

_MAX_ANNOTATION_BYTES = 256 * 1024


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    length: int
    characters: str

    def allows(self, text: str) -> bool:
        return len(text) <= self.length and bool(self.pattern.fullmatch(text))

    def __str__(self) -> str:
        return f"at most {self.length} {self.characters}, with a letter or digit at each end"


_WORD = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = _Rule(re.compile(_WORD), 63, "lower-case letters, digits and '-'")
_DNS_SUBDOMAIN = _Rule(re.compile(rf"{_WORD}(\.{_WORD})*"), 253, "lower-case letters, digits, '-' and '.'")
_TOKEN = _Rule(re.compile(r"[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?", re.ASCII), 63, "letters, digits, '-', '_' and '.'")

# Kinds that are not listed, such as those of RBAC and of aggregated APIs, may allow any name that fits in a URL.
_SUBDOMAIN_KINDS = {
    "": "ConfigMap Secret ServiceAccount Pod PersistentVolume PersistentVolumeClaim LimitRange ResourceQuota",
    "apps": "Deployment StatefulSet DaemonSet ReplicaSet",
    "batch": "Job CronJob",
    "autoscaling": "HorizontalPodAutoscaler",
    "networking.k8s.io": "Ingress NetworkPolicy",
}
NAME_RULES: Mapping[GroupKind, _Rule] = {
    GroupKind("", "Namespace"): _DNS_LABEL,
    GroupKind("", "Service"): _DNS_LABEL,
    **{GroupKind(group, kind): _DNS_SUBDOMAIN for group, kinds in _SUBDOMAIN_KINDS.items() for kind in kinds.split()},
}


def metadata_problems(obj: Obj, *, custom: bool) -> list[str]:
    """`custom` says that a CRD defines the kind. Values of the wrong type are left to the schema."""
    return [
        *_name_problems(obj, _DNS_SUBDOMAIN if custom else NAME_RULES.get(group_kind_of(obj))),
        *_label_problems(_texts(obj, "labels")),
        *_annotation_problems(_texts(obj, "annotations")),
    ]


def _texts(obj: Obj, field: str) -> dict[str, str]:
    found = dig(obj, "metadata", field)
    return {k: v for k, v in found.items() if isinstance(v, str)} if isinstance(found, dict) else {}


def _name_problems(obj: Obj, rule: _Rule | None) -> Iterator[str]:
    name = dig(obj, "metadata", "name")
    if name in (None, ""):
        if not dig(obj, "metadata", "generateName"):
            yield "metadata.name: missing"
    elif isinstance(name, str):
        if rule and not rule.allows(name):
            yield f"metadata.name: must be {rule}"
        elif not is_path_segment(name):
            yield "metadata.name: may not be '.' or '..', nor contain '/' or '%'"


def _label_problems(labels: Mapping[str, str]) -> Iterator[str]:
    for key, value in labels.items():
        if problem := _key_problem(key) or (value and not _TOKEN.allows(value) and f"the value must be {_TOKEN}"):
            yield f"{field_path(('metadata', 'labels', key))}: {problem}"


def _annotation_problems(annotations: Mapping[str, str]) -> Iterator[str]:
    for key in annotations:
        if problem := _key_problem(key.lower()):
            yield f"{field_path(('metadata', 'annotations', key))}: {problem}"
    if sum(len((key + value).encode(errors="replace")) for key, value in annotations.items()) > _MAX_ANNOTATION_BYTES:
        yield f"metadata.annotations: larger than {_MAX_ANNOTATION_BYTES} bytes in all"


def _key_problem(key: str) -> str:
    prefix, slash, name = key.rpartition("/")
    if slash and not _DNS_SUBDOMAIN.allows(prefix):
        return f"the key's prefix must be {_DNS_SUBDOMAIN}"
    return "" if _TOKEN.allows(name) else f"the key must be {_TOKEN}"
