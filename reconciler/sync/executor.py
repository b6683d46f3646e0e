"""Carries out the actions of a step. It decides nothing, and leaves a receipt for every write."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from itertools import groupby
from typing import Protocol

import structlog

from cache.barrier import Deleted, Receipt, Unsure
from queues.fanout import for_each
from reconciler.compare.desired import Manifest
from reconciler.deletion.authorize import Keep
from reconciler.kube.apply import ApplyOptions, RecreateNeeded, Rework, apply, create
from reconciler.kube.client import KubeClient
from reconciler.kube.delete import delete, patch_metadata, remove_finalizer
from reconciler.kube.errors import ApiError, CredentialError, KubeError
from reconciler.kube.resource import ApiResource
from reconciler.model.live import Live
from reconciler.model.objects import ARGO, HOOK_FINALIZER, Obj, ObjectKey, annotations_of, labels_of
from reconciler.model.options import Options
from reconciler.model.tracking import Tracking
from reconciler.sync.actions import (
    Action,
    Apply,
    Delete,
    Disown,
    Done,
    NeedsRecreating,
    Outcome,
    Overtaken,
    Refused,
    Release,
    Troubled,
    batch_of,
)

log = structlog.get_logger()

NAMESPACES = ApiResource("", "v1", "Namespace", "namespaces", namespaced=False)


class Site(Protocol):
    """One app's side of the live cache. Its methods raise KubeError."""

    def resource(self, api_version: str, kind: str) -> ApiResource: ...

    def body(self, key: ObjectKey) -> Obj | None: ...

    async def has_stragglers(self, hook: ObjectKey) -> bool:
        """Whether a direct read shows unfinished Pods of an earlier hook of this name."""

    def wrote(self, key: ObjectKey, reply: Obj) -> None: ...

    def expect(self, key: ObjectKey, receipt: Receipt) -> None: ...


class Shaper(Protocol):
    def rework_for(self, manifest: Manifest, options: Options) -> Rework | None:
        """None if the manifest is sent as it is, whatever is live."""

    def applied(self, manifest: Manifest, reply: Obj, options: Options) -> None: ...


def apply_options(options: Options, migration_manager: str = "") -> ApplyOptions:
    return ApplyOptions(
        replace=options.on("Replace"),
        force=options.on("Force"),
        validate=not options.off("Validate"),
        server_side=options.on("ServerSideApply"),
        migrate=not options.off("ClientSideApplyMigration"),
        migration_manager=migration_manager,
    )


@dataclass(frozen=True)
class Executor:
    client: KubeClient
    site: Site
    shaper: Shaper
    tracking: Tracking
    migration_manager: str = ""

    async def run(self, actions: Sequence[Action]) -> list[tuple[Action, Outcome]]:
        """Sends nothing more once a write's fate is in doubt: the next step decides with a new snapshot."""
        outcomes: list[tuple[Action, Outcome]] = []
        troubled = False

        async def attempt(action: Action) -> None:
            nonlocal troubled
            if not troubled:
                outcome = await self._attempt(action)
                outcomes.append((action, outcome))
                troubled = troubled or isinstance(outcome, Troubled)

        for _, batch in groupby(actions, key=batch_of):
            await for_each(list(batch), attempt)
            if any(isinstance(action, Apply) and not isinstance(how, Done | Refused) for action, how in outcomes):
                break  # later kinds may depend on that object
        return outcomes

    async def _attempt(self, action: Action) -> Outcome:
        verb = type(action).__name__.lower()
        try:
            outcome = await self._perform(action)
        except RecreateNeeded:
            return NeedsRecreating()
        except KubeError as error:
            outcome = _outcome_of(error)
            if not isinstance(outcome, Refused) and not (isinstance(action, Apply) and action.task.untracked):
                self.site.expect(action.key, Unsure())
            log.info(f"{verb} did not get through", object=str(action.key), error=str(error))
            return outcome
        if isinstance(outcome, Done) and isinstance(action, Apply | Release):
            log.debug(verb, object=str(action.key))
        return outcome

    async def _perform(self, action: Action) -> Outcome:
        match action:
            case Apply(task=task) if task.untracked:
                return await self._ensure_namespace(action)
            case Apply():
                return await self._apply(action)
            case Delete(permit=permit, live=live):
                await delete(self.client, self._resource_of(live), permit)
                self.site.expect(live.key, Deleted(live.uid))
                approval = {"approved_by": permit.approved_by} if permit.approved_by else {}
                log.info("delete", object=str(live.key), cause=permit.request.cause.value, **approval)
                return Done()
            case Disown(live=live, keep=keep):
                metadata = self._marks_after(live, keep)
                self.site.wrote(live.key, await patch_metadata(self.client, self._resource_of(live), live, metadata))
                log.info("an object leaves the app, and stays", object=str(live.key), reason=str(keep.reason))
                return Done()
            case Release(live=live):
                return await self._release(live)

    def _resource_of(self, live: Live) -> ApiResource:
        return self.site.resource(live.api_version, live.key.kind)

    async def _apply(self, action: Apply) -> Outcome:
        task, key = action.task, action.key
        assert task.manifest
        resource = self.site.resource(task.api_version, key.kind)
        options = apply_options(action.options, self.migration_manager)
        live = self.site.body(key) if action.live else None
        if task.is_hook and action.live is None:
            if await self.site.has_stragglers(key):
                return Overtaken()
            self.site.wrote(key, await create(self.client, resource, task.manifest.decode(), options))
            return Done("created")
        rework = self.shaper.rework_for(task.manifest, action.options) if live else None
        desired = await rework(live) if rework else task.manifest.decode()
        reply, verb = await apply(self.client, resource, desired, live, options, rework)
        self.site.wrote(key, reply)
        self.shaper.applied(task.manifest, reply, action.options)
        return Done(verb)

    async def _ensure_namespace(self, action: Apply) -> Outcome:
        """Goes by a direct read, so that CreateNamespace needs no watch on Namespaces."""
        assert action.task.manifest
        desired = action.task.manifest.decode()
        has_metadata = bool(labels_of(desired) or annotations_of(desired))
        try:
            live = await self.client.json("GET", NAMESPACES.path(name=action.key.name))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            live = None
        if live and live["metadata"].get("deletionTimestamp"):
            return Troubled("it is being deleted, and will be created anew")
        if live and not has_metadata:
            return Done("unchanged")
        options = replace(apply_options(action.options), replace=False, force=False, server_side=True, migrate=False)
        return Done((await apply(self.client, NAMESPACES, desired, live, options)).verb)

    def _marks_after(self, live: Live, keep: Keep) -> Obj:
        if keep.heir:
            metadata = {"name": live.key.name, "namespace": live.key.namespace}
            marked = keep.heir.mark({"apiVersion": live.api_version, "kind": live.key.kind, "metadata": metadata})
            return dict(marked["metadata"])
        unmarked = self.tracking.unmarked()
        # Or the deletion of its Namespace with an app would take it after all.
        return unmarked | {"annotations": unmarked["annotations"] | {ARGO + "sync-options": "Delete=false"}}

    async def _release(self, live: Live) -> Outcome:
        resource = self._resource_of(live)
        reply = await remove_finalizer(self.client, resource, live.key, uid=live.uid, finalizer=HOOK_FINALIZER)
        if reply is None:
            self.site.expect(live.key, Unsure())
        else:
            self.site.wrote(live.key, reply)
        return Done()


def _outcome_of(error: KubeError) -> Outcome:
    if error.transient or isinstance(error, CredentialError):
        return Troubled(str(error))
    if isinstance(error, ApiError):
        # A new kind, and the service account of a new namespace, take a moment to arrive.
        kind_missing = error.status == HTTPStatus.NOT_FOUND and not error.details.get("name")
        account_missing = 'serviceaccount "default" not found' in error.message
        if error.status == HTTPStatus.UNAUTHORIZED or kind_missing or account_missing:
            return Troubled(str(error))
        if error.status == HTTPStatus.CONFLICT:
            return Overtaken()
    return Refused(str(error))
