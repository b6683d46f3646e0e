"""Finds, before the first write of a sync, the objects that the server would refuse."""

import math
from dataclasses import dataclass, field
from http import HTTPStatus

import anyio
import structlog

from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.metadata import metadata_problems
from reconciler.kube.resource import api_root
from reconciler.kube.schema import Schemas, parse_schemas
from reconciler.model.objects import CRD, Obj, group_kind_of, split_api_version

log = structlog.get_logger()

_FETCH_TIMEOUT = 10
_RETRY_SECONDS = 30  # for a schema that is missing, so that a thousand objects do not each ask for it


@dataclass
class _Published:
    """What the cluster publishes for one group version."""

    path: str
    schemas: Schemas | None = None
    etag: str = ""  # the document's hash
    reads_begun: int = 0
    last_finished_read: int = 0
    retry_at: float = -math.inf
    lock: anyio.Lock = field(default_factory=anyio.Lock)


class Validator:
    """Checks locally, against the cluster's OpenAPI. Without a schema it checks the metadata alone."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._groups: dict[str, dict[str, _Published]] = {}

    async def problems(self, obj: Obj, *, strict: bool = True) -> list[str]:
        """Each names a field, and never a value. Unknown fields count only if `strict`."""
        group, version = split_api_version(obj["apiVersion"])
        versions = self._groups.setdefault(group, {})
        if version not in versions:
            versions[version] = _Published("/openapi/v3" + api_root(group, version))
        published = versions[version]
        begun = published.reads_begun
        if not (published.schemas and published.schemas.describes(obj)) and anyio.current_time() >= published.retry_at:
            await self._read(published, after=published.last_finished_read)
        used = published.schemas
        found = await _check(used, obj, strict)
        if found and used:
            # The schema may be out of date, unless it was read since this call began.
            await self._read(published, after=begun)
            if published.schemas is not used:
                found = await _check(published.schemas, obj, strict)
        custom = bool(published.schemas and published.schemas.custom and published.schemas.describes(obj))
        return metadata_problems(obj, custom=custom) + found

    def forget(self, group: str) -> None:
        """For when a CRD of this group has changed."""
        self._groups.pop(group, None)

    def forget_all(self) -> None:
        self._groups.clear()

    async def _read(self, published: _Published, *, after: int) -> None:
        """Returns once a later read than number `after` has finished, whoever made it."""
        async with published.lock:
            if published.last_finished_read <= after:
                published.reads_begun += 1
                published.schemas, published.etag = await self._fetch(published)
                published.last_finished_read = published.reads_begun
                published.retry_at = anyio.current_time() + _RETRY_SECONDS

    async def _fetch(self, published: _Published) -> tuple[Schemas | None, str]:
        try:
            reply = await self._client.get_if_changed(published.path, published.etag, timeout=_FETCH_TIMEOUT)
        except KubeError as error:
            if not (isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND):
                log.warning("validating without a schema", path=published.path, cause=str(error))
            return None, ""
        if reply.status == HTTPStatus.NOT_MODIFIED:
            return published.schemas, published.etag
        return await anyio.to_thread.run_sync(parse_schemas, reply.body), reply.headers.get("ETag", "")


async def _check(schemas: Schemas | None, obj: Obj, strict: bool) -> list[str]:
    if schemas and group_kind_of(obj) == CRD:  # the one kind whose objects have tens of thousands of fields
        return await anyio.to_thread.run_sync(lambda: schemas.problems(obj, strict=strict))
    await anyio.lowlevel.checkpoint()
    return schemas.problems(obj, strict=strict) if schemas else []
