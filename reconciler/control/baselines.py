"""Keeps each app's baseline, the last accepted revision, for the prune guard's control.

Mostly the app's status shows it. Just before a status that no longer does is written, it goes into a ConfigMap.
"""

from collections.abc import Set
from http import HTTPStatus

import msgspec
import structlog

from reconciler.control.applications import APPLICATIONS
from reconciler.control.settings_watch import CONFIG_MAP
from reconciler.deletion.baseline import Baseline
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.application import Application, Sources
from reconciler.model.errors import LockstepError
from reconciler.model.objects import STATUS_MANAGER, GroupKind, Obj, ObjectKey, dig
from reconciler.sync import record

log = structlog.get_logger()

_KEY = "baseline.v1.json"


class _Stored(msgspec.Struct):
    sources: tuple[Obj, ...]
    plural: bool
    revisions: tuple[str, ...]
    census: list[tuple[str, str, int]]


class BaselineKeeper:
    """For one app."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._saved: Baseline | None = None

    async def preserve(
        self, stored: Application, whole: Application, fitted: Application, kept: Set[ObjectKey]
    ) -> None:
        """Call before `fitted`, which is `whole` cut to size, replaces `stored`. Raises KubeError if it may pass."""
        if Baseline.in_status(fitted, kept):
            return
        baseline = Baseline.in_status(whole, kept) or Baseline.in_status(stored, kept) or _from_argo_cd(stored)
        if baseline is None or baseline == self._saved:
            return
        try:
            await self._write(stored, baseline)
        except KubeError as error:
            if error.transient:
                raise
            log.warning("cannot save the prune guard's baseline, which will not survive a restart", error=str(error))
        self._saved = baseline

    async def load(self, app: Application, kept: Set[ObjectKey]) -> Baseline | None:
        if baseline := Baseline.in_status(app, kept) or self._saved:
            return baseline
        try:
            found = await self._client.json("GET", _path(app))
            stored = msgspec.json.decode(dig(found, "data", _KEY) or "", type=_Stored)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return _from_argo_cd(app)
            raise
        except msgspec.MsgspecError:
            raise LockstepError(f"the ConfigMap {_name(app)}, which records it, is damaged") from None
        census = {GroupKind(group, kind): count for group, kind, count in stored.census}
        return Baseline(Sources(stored.sources, stored.plural), stored.revisions, census)

    async def _write(self, app: Application, baseline: Baseline) -> None:
        census = [(kind.group, kind.kind, count) for kind, count in sorted(baseline.counts.items())]
        stored = _Stored(baseline.sources.items, baseline.sources.plural, baseline.revisions, census)
        owner = {
            "apiVersion": APPLICATIONS.api_version,
            "kind": APPLICATIONS.kind,
            "name": app.key.name,
            "uid": app.uid,
        }
        config_map = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": _name(app), "ownerReferences": [owner]},
            "data": {_KEY: msgspec.json.encode(stored).decode()},
        }
        params = {"fieldManager": STATUS_MANAGER, "force": "true"}
        await self._client.request(
            "PATCH", _path(app), params=params, body=config_map, content_type="application/apply-patch+yaml"
        )


def _from_argo_cd(app: Application) -> Baseline | None:
    """Our own last sync says nothing: it may be of the very render that is in doubt."""
    return None if record.saved_state(app) else Baseline.in_sync_result(app)


def _name(app: Application) -> str:
    return f"lockstep-baseline-{app.uid}"


def _path(app: Application) -> str:
    return CONFIG_MAP.path(app.key.namespace, _name(app))
