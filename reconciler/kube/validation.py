"""Finds, before the first write of a sync, the objects that the server would refuse.

Fields and types are checked against the cluster's cached OpenAPI (`schema.py`), which is read again before an object is
refused. Names, labels and annotations are checked by the server's rules, which OpenAPI does not state.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple

import anyio
import structlog

from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError, TransportError
from reconciler.kube.resource import api_root, is_path_segment
from reconciler.kube.schema import Schemas, field_path, parse_schemas
from reconciler.model.objects import CRD, GroupKind, Obj, dig, group_kind_of, split_api_version

log = structlog.get_logger()

_FETCH_TIMEOUT = 10
_RETRY_SECONDS = 30  # for a schema that is missing, so that a thousand objects do not each ask for it
_PUBLISHING_SECONDS = 5  # the schema of a new CRD trails its discovery
_MAX_ANNOTATION_BYTES = 256 * 1024


@dataclass
class _CachedSchemas:
    """What the cluster publishes for one group version."""

    path: str
    schemas: Schemas | None = None
    etag: str = ""  # the document's hash
    reads_begun: int = 0
    last_finished_read: int = 0
    retry_at: float = -math.inf
    is_unreachable: bool = False  # the last read failed in a way that may pass
    asked_since: float = field(default_factory=anyio.current_time)
    lock: anyio.Lock = field(default_factory=anyio.Lock)


class Validator:
    """Checks locally, against the cluster's OpenAPI. Without a schema it checks the metadata alone."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._groups: dict[str, dict[str, _CachedSchemas]] = {}

    async def problems(self, obj: Obj, *, strict: bool = True) -> list[str]:
        """Each names a field, and never a value. Unknown fields count only if `strict`."""
        cached = self._cached_for(obj)
        begun = cached.reads_begun
        if not (cached.schemas and cached.schemas.describes(obj)) and anyio.current_time() >= cached.retry_at:
            await self._read(cached, after=cached.last_finished_read)
        used = cached.schemas
        found = await _check(used, obj, strict)
        if found and used:
            # The schema may be out of date, unless it was read since this call began.
            await self._read(cached, after=begun)
            if cached.schemas is not used:
                found = await _check(cached.schemas, obj, strict)
        custom = bool(cached.schemas and cached.schemas.custom and cached.schemas.describes(obj))
        return metadata_problems(obj, custom=custom) + found

    async def schemas_for(self, obj: Obj) -> Schemas | None:
        """None if the cluster publishes none for its kind. Raises TransportError while that is not certain."""
        cached = self._cached_for(obj)
        if not (cached.schemas and cached.schemas.describes(obj)):
            await self._read(cached, after=cached.reads_begun)
        if cached.schemas and cached.schemas.describes(obj):
            return cached.schemas
        if cached.is_unreachable or anyio.current_time() < cached.asked_since + _PUBLISHING_SECONDS:
            raise TransportError(f"the cluster has not published the schema of {obj['kind']} yet")
        return None

    def _cached_for(self, obj: Obj) -> _CachedSchemas:
        group, version = split_api_version(obj["apiVersion"])
        versions = self._groups.setdefault(group, {})
        if version not in versions:
            versions[version] = _CachedSchemas("/openapi/v3" + api_root(group, version))
        return versions[version]

    def forget(self, group: str) -> None:
        """For when a CRD of this group has changed."""
        self._groups.pop(group, None)

    async def _read(self, cached: _CachedSchemas, *, after: int) -> None:
        """Returns once a later read than number `after` has finished, whoever made it."""
        async with cached.lock:
            if cached.last_finished_read <= after:
                cached.reads_begun += 1
                cached.schemas, cached.etag = await self._fetch(cached)
                cached.last_finished_read = cached.reads_begun
                cached.retry_at = anyio.current_time() + _RETRY_SECONDS

    async def _fetch(self, cached: _CachedSchemas) -> tuple[Schemas | None, str]:
        try:
            reply = await self._client.get_if_changed(cached.path, cached.etag, timeout=_FETCH_TIMEOUT)
            cached.is_unreachable = False
        except KubeError as error:
            cached.is_unreachable = error.transient
            if not (isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND):
                log.warning("validating without a schema", path=cached.path, cause=str(error))
            return None, ""
        if reply.status == HTTPStatus.NOT_MODIFIED:
            return cached.schemas, cached.etag
        return await anyio.to_thread.run_sync(parse_schemas, reply.body), reply.headers.get("ETag", "")


async def _check(schemas: Schemas | None, obj: Obj, strict: bool) -> list[str]:
    if schemas and group_kind_of(obj) == CRD:  # the one kind whose objects have tens of thousands of fields
        return await anyio.to_thread.run_sync(lambda: schemas.problems(obj, strict=strict))
    await anyio.lowlevel.checkpoint()
    return schemas.problems(obj, strict=strict) if schemas else []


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
        *label_problems(_texts(obj, "labels")),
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


def label_problems(labels: Mapping[str, str]) -> Iterator[str]:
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
