"""What an object's health depends on beside the object: its CRD, others of its kind, and a claim's StorageClass."""

import math
from http import HTTPStatus

from cachetools import TTLCache

from reconciler.cluster.live_cache import LiveCache
from reconciler.health import assess
from reconciler.health.crd import UNKNOWN_SCHEMA, Promise, Siblings, StatusSchema
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError
from reconciler.kube.resource import CRDS, ApiResource, api_root
from reconciler.model.objects import GroupKind, Obj, annotation, has_operator, mappings, text
from reconciler.model.times import parse_time

_STORAGE_CLASSES = ApiResource("storage.k8s.io", "v1", "StorageClass", "storageclasses", namespaced=False)
_MOST_SIBLINGS = 100
_SIBLINGS_TTL = 60


class HealthLookups:
    """For one cluster. Each lookup raises KubeError if its answer may be had later."""

    def __init__(self, client: KubeClient, cache: LiveCache) -> None:
        self.crd_changes = 0
        self._client = client
        self._cache = cache
        self._schemas: dict[str, StatusSchema] = {}
        self._siblings: TTLCache[tuple[GroupKind, str], Siblings] = TTLCache(1024, _SIBLINGS_TTL)

    def forget(self, crd: str) -> None:
        if self._schemas.pop(crd, None):
            self.crd_changes += 1

    async def schema(self, kind: GroupKind) -> StatusSchema:
        if not has_operator(kind) or (resource := self._resource(kind)) is None:
            return UNKNOWN_SCHEMA
        name = f"{resource.plural}.{resource.group}"
        if name not in self._schemas:
            if crd := await self._get(CRDS.path(name=name)):
                self._schemas[name] = StatusSchema.of(crd, resource.version)
            else:  # an aggregated API, or no right to read CRDs
                served = mappings(await self._get(api_root(resource.group, resource.version)), "resources")
                has_status = any(each.get("name") == f"{resource.plural}/status" for each in served)
                promise = Promise.SCHEMA if has_status else Promise.NONE
                self._schemas[name] = StatusSchema(promise, counts_specs=has_status)
        return self._schemas[name]

    async def siblings(self, kind: GroupKind, namespace: str) -> Siblings | None:
        """In the whole cluster if they may be listed there, or else in the namespace."""
        if (known := self._siblings.get((kind, namespace))) or (resource := self._resource(kind)) is None:
            return known
        limit, schema = {"limit": str(_MOST_SIBLINGS)}, await self.schema(kind)
        listed = await self._get(resource.path(), limit) or await self._get(resource.path(namespace), limit)
        head = {"apiVersion": resource.api_version, "kind": resource.kind}
        objects = [head | each for each in mappings(listed, "items")]
        any_reports = any(assess(obj, schema).promise == Promise.NONE and obj.get("status") for obj in objects)
        times = (parse_time(text(obj, "metadata", "creationTimestamp")) or math.inf for obj in objects)
        found = self._siblings[kind, namespace] = Siblings(any_reports, min(times, default=math.inf))
        return found

    async def waits_for_consumer(self, claim: Obj) -> bool:
        """Whether a claim gets no volume until a Pod uses it."""
        name = text(claim, "spec", "storageClassName")
        is_placed = annotation(claim, "volume.kubernetes.io/selected-node") or text(claim, "spec", "volumeName")
        if text(claim, "status", "phase") != "Pending" or is_placed or not name:
            return False
        try:
            storage_class = await self._client.json("GET", _STORAGE_CLASSES.path(name=name))
        except ApiError as error:
            if error.transient:
                raise
            # With no right to read it: a claim that binds at once is handed to its provisioner at once.
            is_provisioned = annotation(claim, "volume.kubernetes.io/storage-provisioner")
            return error.status == HTTPStatus.FORBIDDEN and not is_provisioned
        return storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"

    def _resource(self, kind: GroupKind) -> ApiResource | None:
        discovery = self._cache.discovery
        return discovery.preferred(kind) if isinstance(discovery, Discovery) else None

    async def _get(self, path: str, params: dict[str, str] | None = None) -> Obj | None:
        try:
            return await self._client.json("GET", path, params=params)
        except ApiError as error:
            if error.transient:
                raise
            return None
