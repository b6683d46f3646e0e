"""Sends the writes of a step. It decides nothing, and leaves a receipt for every write.

It deletes only through `kube.delete`, which takes a Permit.
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from http import HTTPStatus
from itertools import groupby

import structlog

from cache.barrier import Deleted, Unsure
from queues.tasks import for_each
from reconciler.cluster.cached_reader import CachedReader
from reconciler.cluster.differ import respecting_ignored
from reconciler.controllers.application.last_synced import last_synced_manifest
from reconciler.deletion.authorize import Keep
from reconciler.diff import IgnoreRules
from reconciler.diff.extras import needs_last_synced
from reconciler.kube.apply import RecreateNeeded, apply, apply_options, create
from reconciler.kube.delete import delete, patch_metadata, remove_finalizer
from reconciler.kube.errors import ApiError, CredentialError, KubeError
from reconciler.kube.resource import NAMESPACES, ApiResource
from reconciler.model.application import Application
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.live import Live
from reconciler.model.objects import ARGO, HOOK_FINALIZER, Obj, ObjectKey, annotations_of, labels_of, text
from reconciler.sources.renderer import Renderer
from reconciler.sync.actions import (
    Accepted,
    Action,
    Apply,
    Conflict,
    Delete,
    Disown,
    NeedsRecreating,
    Outcome,
    Refused,
    RemoveFinalizer,
    Retryable,
    batch_of,
    verb_of,
)
from reconciler.sync.progress import UNCHANGED

log = structlog.get_logger()

_SYNC_OPTIONS = ARGO + "sync-options"
_MIGRATION_MANAGER = ARGO + "client-side-apply-migration-manager"


class Executor:
    def __init__(
        self,
        reader: CachedReader,
        renderer: Renderer,
        app: Application | None,
        contended: Set[ObjectKey] = frozenset(),
    ) -> None:
        self._contended = contended  # others change these too often for a write to name their version
        self._app = app
        self._renderer = renderer
        self._reader = reader
        self._client = reader.writer
        self._migration_manager = app.annotations.get(_MIGRATION_MANAGER, "") if app else ""

    async def run(self, actions: Sequence[Action]) -> list[tuple[Action, Outcome]]:
        """Sends nothing more once a write's fate is in doubt: the next step decides with a new snapshot."""
        outcomes: list[tuple[Action, Outcome]] = []
        retrying = False

        async def attempt(action: Action) -> None:
            nonlocal retrying
            if not retrying:
                outcome = await self._attempt(action)
                outcomes.append((action, outcome))
                retrying = retrying or isinstance(outcome, Retryable)

        for _, batch in groupby(actions, key=batch_of):
            await for_each(list(batch), attempt)
            if any(isinstance(action, Apply) and not isinstance(how, Accepted | Refused) for action, how in outcomes):
                break  # later kinds may depend on that object
        return outcomes

    async def _attempt(self, action: Action) -> Outcome:
        verb = verb_of(action)
        try:
            outcome = await self._perform(action)
        except RecreateNeeded:
            return NeedsRecreating()
        except RepositoryUnavailableError as error:
            return Retryable(str(error))
        except LockstepError as error:
            outcome = _outcome_of(error) if isinstance(error, KubeError) else Refused(str(error))
            if not isinstance(outcome, Refused) and not (isinstance(action, Apply) and action.task.untracked):
                self._reader.expect(action.key, Unsure())
            log.info(f"{verb} did not get through", object=str(action.key), error=str(error))
            return outcome
        if isinstance(outcome, Accepted) and isinstance(action, Apply | RemoveFinalizer):
            log.debug(verb, object=str(action.key))
        return outcome

    async def _perform(self, action: Action) -> Outcome:
        match action:
            case Apply(task=task) if task.untracked:
                return await self._ensure_namespace(action)
            case Apply():
                return await self._apply(action)
            case Delete(permit=permit, live=live):
                await delete(self._client, self._resource_of(live), permit, any_version=live.key in self._contended)
                self._reader.expect(live.key, Deleted(live.uid))
                approval = {"approved_by": permit.approved_by} if permit.approved_by else {}
                log.info("delete", object=str(live.key), cause=permit.request.cause.value, **approval)
                return Accepted()
            case Disown(live=live, keep=keep):
                metadata, resource = self._tracking_after(live, keep), self._resource_of(live)
                reply = await patch_metadata(
                    self._client, resource, live, metadata, any_version=live.key in self._contended
                )
                self._reader.wrote(live.key, reply)
                log.info("an object leaves the app, and stays", object=str(live.key), reason=str(keep.reason))
                return Accepted()
            case RemoveFinalizer(live=live):
                return await self._release(live)

    def _resource_of(self, live: Live) -> ApiResource:
        return self._reader.resource(live.api_version, live.key.kind)

    async def _apply(self, action: Apply) -> Outcome:
        task, key = action.task, action.key
        assert task.manifest
        resource = self._reader.resource(task.api_version, key.kind)
        options = apply_options(action.options, task.manifest, self._migration_manager)
        live = self._reader.body(key) if action.live else None
        if task.is_hook and action.live is None:
            if await self._reader.has_stragglers(key):
                return Conflict()
            self._reader.wrote(key, await create(self._client, resource, task.manifest.decode(), options))
            return Accepted("created")
        respects = action.options.on("RespectIgnoreDifferences")
        desired = await self._reader.differ().desired_of(task.manifest, live)
        rules = self._reader.diffs.config.rules_for(key) if live and respects else IgnoreRules()
        options = replace(options, ignored_managers=rules.managers)
        if live and self._app and needs_last_synced(desired, live):
            last_synced = await last_synced_manifest(self._renderer, self._reader, self._app, key)
            options = replace(options, last_synced=last_synced)
        rework = respecting_ignored(desired, rules)
        desired = await rework(live) if rework else desired
        reply, verb = await apply(self._client, resource, desired, live, options, rework)
        self._reader.wrote(key, reply)
        if task.manifest.annotations.ordinary and not respects:
            self._reader.diffs.applied(task.manifest, reply)
        return Accepted(verb)

    async def _ensure_namespace(self, action: Apply) -> Outcome:
        """Goes by a direct read, so that CreateNamespace needs no watch on Namespaces."""
        assert action.task.manifest
        desired = action.task.manifest.decode()
        has_metadata = bool(labels_of(desired) or annotations_of(desired))
        try:
            live = await self._client.json("GET", NAMESPACES.path(name=action.key.name))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            live = None
        if live and live["metadata"].get("deletionTimestamp"):
            return Retryable("it is being deleted, and will be created anew")
        if live and not has_metadata:
            return Accepted(UNCHANGED)
        options = replace(apply_options(action.options), replace=False, force=False, server_side=True, migrate=False)
        return Accepted((await apply(self._client, NAMESPACES, desired, live, options)).verb)

    def _tracking_after(self, live: Live, keep: Keep) -> Obj:
        if keep.new_owner:
            metadata = {"name": live.key.name, "namespace": live.key.namespace}
            marked = keep.new_owner.mark({"apiVersion": live.api_version, "kind": live.key.kind, "metadata": metadata})
            return dict(marked["metadata"])
        unmarked = self._reader.cluster.tracking.unmarked()
        # Or the deletion of its Namespace with an app would take it after all.
        before = text(self._reader.body(live.key), "metadata", "annotations", _SYNC_OPTIONS).split(",")
        options = [each for each in before if each.strip() and not each.strip().lower().startswith("delete=")]
        return unmarked | {
            "annotations": unmarked["annotations"] | {_SYNC_OPTIONS: ",".join([*options, "Delete=false"])}
        }

    async def _release(self, live: Live) -> Outcome:
        resource = self._resource_of(live)
        reply = await remove_finalizer(self._client, resource, live.key, uid=live.uid, finalizer=HOOK_FINALIZER)
        if reply is None:
            self._reader.expect(live.key, Unsure())
        else:
            self._reader.wrote(live.key, reply)
        return Accepted()


def _outcome_of(error: KubeError) -> Outcome:
    if error.transient or isinstance(error, CredentialError):
        return Retryable(str(error))
    if isinstance(error, ApiError):
        # A new kind, and the service account of a new namespace, take a moment to arrive.
        kind_missing = error.status == HTTPStatus.NOT_FOUND and not error.details.get("name")
        account_missing = 'serviceaccount "default" not found' in error.message
        if error.status == HTTPStatus.UNAUTHORIZED or kind_missing or account_missing:
            return Retryable(str(error))
        if error.status == HTTPStatus.CONFLICT:
            return Conflict()
    return Refused(str(error))
