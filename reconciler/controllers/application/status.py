"""Saves an app's status, and with it the baseline that prunes are verified against.

Mostly the status itself shows the baseline. Just before a status that no longer does, or that has a new leftover, is
written, the baseline goes into a ConfigMap. So a restart in the middle of a bad render cannot make that render the
reference.
"""

import math
from collections.abc import Set
from http import HTTPStatus

import msgspec
import structlog

from queues.controller import RequeueAfter, requeue_at
from reconciler.cluster.applications import Applications
from reconciler.controllers.application.target import Target
from reconciler.deletion.baseline import Baseline, shows_baseline
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import APPLICATIONS, CONFIG_MAPS
from reconciler.model.application import AppKey, Application, Sources
from reconciler.model.errors import LockstepError
from reconciler.model.objects import STATUS_MANAGER, GroupKind, Obj, ObjectKey, dig
from reconciler.sync import record
from reconciler.sync.status import StatusPatch, build_status, is_only_progress, truncated_to_fit

log = structlog.get_logger()

_NONE: Set[ObjectKey] = frozenset()  # shared, since there may be 50,000 writers
_KEY = "baseline.v1.json"
_PROGRESS_EVERY = 3  # seconds. Each Pod of a rollout changes its message several times


class _Stored(msgspec.Struct):
    sources: tuple[Obj, ...]
    plural: bool
    revisions: tuple[str, ...]
    census: list[tuple[str, str, int]]
    keys: frozenset[str] = frozenset()
    namespace: str = ""


class StatusWriter:
    """For one app."""

    def __init__(self, applications: Applications, controller_namespace: str) -> None:
        self.is_verified = False  # this process has written the Application, or read it directly
        self._applications = applications
        self._namespace = controller_namespace
        self._request: tuple[str, str] | None = None  # the refresh request that the target is answering
        self._baseline: Baseline | None = None  # as it is in the ConfigMap
        self._explained = _NONE  # at the last save
        self._due_at = math.inf  # of a write that has been put off

    def read_directly(self, key: AppKey) -> None:
        self._applications.distrust(key)
        self.is_verified = True

    def take_request(self, stored: Application, target: Target) -> None:
        if (request := stored.refresh_request) and request != self._request:
            target.refresh(hard=request[0] == "hard")
        self._request = request

    async def save(self, stored: Application, patch: StatusPatch, now: float) -> bool:
        """Writes only if something changed, and mere progress a little later. False if it may not have been saved."""
        whole = build_status(stored, patch, self._namespace, now)
        app = truncated_to_fit(whole, now, lists_everything=patch.comparison is not None and patch.error is None)
        due_at, self._due_at = min(self._due_at, now + _PROGRESS_EVERY), math.inf
        if app.raw == stored.raw:
            return True
        if now < due_at and is_only_progress(stored, app):
            self._due_at = due_at
            return True
        explained = patch.explained
        # A leftover may lose its mark at any time, and then the same status no longer shows a baseline.
        if not explained <= self._explained or not shows_baseline(app, explained):
            baseline = (
                Baseline.in_status(whole, explained) or Baseline.in_status(stored, explained) or _from_argo_cd(stored)
            )
            if baseline and baseline != self._baseline and not await self._save_baseline(stored, baseline):
                return False
        self._explained = explained or _NONE
        if not await self._applications.save(app):
            return False
        self.is_verified, self._request = True, app.refresh_request
        return True

    def next_pass(self, began: float, now: float) -> RequeueAfter:
        return requeue_at(self._due_at if began < self._due_at else None, now)

    async def baseline(self, app: Application, explained: Set[ObjectKey]) -> Baseline | None:
        return await load_baseline(self._applications.client, app, explained, self._baseline)

    async def _save_baseline(self, app: Application, baseline: Baseline) -> bool:
        census = [(kind.group, kind.kind, count) for kind, count in sorted(baseline.counts.items())]
        stored = _Stored(
            baseline.sources.items,
            baseline.sources.plural,
            baseline.revisions,
            census,
            baseline.keys,
            baseline.namespace,
        )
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
            "data": {_KEY: msgspec.json.encode(stored, order="deterministic").decode()},
        }
        try:
            await self._applications.client.request(
                "PATCH",
                CONFIG_MAPS.path(app.key.namespace, _name(app)),
                params={"fieldManager": STATUS_MANAGER, "force": "true"},
                body=config_map,
                content_type="application/apply-patch+yaml",
            )
        except KubeError as error:
            consequence = "" if error.transient else ", which will not survive a restart"
            log.warning(f"cannot save the baseline for prunes{consequence}", error=str(error))
            if error.transient:
                return False
        self._baseline = baseline
        return True


async def load_baseline(
    client: KubeClient, app: Application, explained: Set[ObjectKey], known: Baseline | None = None
) -> Baseline | None:
    """Raises LockstepError."""
    if baseline := Baseline.in_status(app, explained) or known:
        return baseline
    try:
        found = await client.json("GET", CONFIG_MAPS.path(app.key.namespace, _name(app)))
        stored = msgspec.json.decode(dig(found, "data", _KEY) or "", type=_Stored)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return _from_argo_cd(app)
    except msgspec.MsgspecError:
        raise LockstepError(f"the ConfigMap {_name(app)}, which records it, is damaged") from None
    counts = {GroupKind(group, kind): count for group, kind, count in stored.census}
    return Baseline(Sources(stored.sources, stored.plural), stored.revisions, counts, stored.keys, stored.namespace)


def _from_argo_cd(app: Application) -> Baseline | None:
    """Our own last sync says nothing: it may be of the very render that is in doubt."""
    return None if record.saved_state(app) else Baseline.in_sync_result(app)


def _name(app: Application) -> str:
    return f"lockstep-baseline-{app.uid}"
