"""Kubernetes Events about apps and sets. No pass waits for one, and when they come too fast some are dropped."""

import time
from collections import Counter
from typing import NamedTuple

import anyio
import structlog

from queues.controller import Controller, Done
from reconciler.cluster.applications import Applications
from reconciler.cluster.facts import AppFacts, operation_began, operation_ended
from reconciler.controllers.ownership import Ownership
from reconciler.deletion.hold import Action, Answer, HeldSet, held_set_of
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import KubeError
from reconciler.kube.resource import APPLICATIONS, ApiResource
from reconciler.model.application import AppKey, Application, revisions_within
from reconciler.model.application_set import ApplicationSet
from reconciler.model.conditions import clip, some_of
from reconciler.model.objects import Obj, ObjectKey, dig
from reconciler.model.times import format_time

log = structlog.get_logger()

_EVENTS = ApiResource("", "v1", "Event", "events", namespaced=True)
_QUEUE_SIZE = 5000
# Syncs need the API server more. So Events trickle until no app has been saved for a while, and then catch up.
_SPACING = 0.1
_LULL = 1
_SETTLING = 5  # a status that is back within this time, as in a quick sync, makes no Event
_LONGEST_MESSAGE = 1024
_WARN_EVERY = 300
_KEYS_PER_EVENT = 10
_LOGGED_AS = {
    "DeletionHeld": "deletions are held",
    "DeletionApproved": "deletions were approved",
    "ObjectsKept": "objects were kept",
}


class Notice(NamedTuple):
    reason: str
    message: str
    type: str = "Normal"


class _Occurrence(NamedTuple):
    key: AppKey
    uid: str
    notice: Notice
    at_ns: int
    kind: str


def operation_notices(before: AppFacts, after: AppFacts, state: Obj) -> list[Notice]:
    """`state` is the new operationState."""
    operation = state.get("operation") or {}
    revisions = ", ".join(revisions_within(state.get("syncResult")) or revisions_within(operation.get("sync")))
    target = f" to {revisions}" if revisions else ""
    notices = []
    if operation_began(before, after):
        if dig(operation, "initiatedBy", "automated"):
            notices.append(Notice("OperationStarted", f"Initiated automated sync{target}"))
        else:
            user = dig(operation, "initiatedBy", "username") or "A client"
            notices.append(Notice("OperationStarted", f"{user} initiated sync{target}"))
    if operation_ended(before, after):
        subject = f"{'Partial sync' if dig(operation, 'sync', 'resources') else 'Sync'} operation{target}"
        if after.phase == "Succeeded":
            notices.append(Notice("OperationCompleted", f"{subject} succeeded"))
        else:
            notices.append(Notice("OperationCompleted", f"{subject} failed: {state.get('message', '')}", "Warning"))
    return notices


def hold_notices(before: HeldSet, after: HeldSet) -> list[Notice]:
    notices = []
    if after.waiting and after.since != before.since:
        keys = some_of(each.key for each in after.waiting)
        notices.append(Notice("DeletionHeld", f"{after.headline} It would delete: {keys}", "Warning"))
    answers: dict[Answer, list[ObjectKey]] = {}
    for each in after.objects:
        if each.answer and each.answer.recorded and each.answer != before.answer_for(each.uid):
            answers.setdefault(each.answer, []).append(each.key)
    for answer, answered in answers.items():
        reason, verb = (
            ("DeletionApproved", "Deletion approved") if answer.action == Action.DELETE else ("ObjectsKept", "Kept")
        )
        for start in range(0, len(answered), _KEYS_PER_EVENT):
            listed = some_of(answered[start : start + _KEYS_PER_EVENT], _KEYS_PER_EVENT)
            notices.append(Notice(reason, f"{verb} by {answer.user}: {listed}"))
    return notices


def status_notices(before: AppFacts, after: AppFacts) -> list[Notice]:
    """Worded as by Argo CD, since alerts match the text. So a new app's old status is empty: "status:  -> Synced"."""
    changes = (("sync", before.sync, after.sync), ("health", before.health, after.health))
    return [
        Notice("ResourceUpdated", f"Updated {name} status: {old} -> {new}") for name, old, new in changes if old != new
    ]


class EventRecorder:
    def __init__(self, client: KubeClient, applications: Applications, ownership: Ownership) -> None:
        self.outcomes: Counter[str] = Counter(sent=0, dropped=0, failed=0)
        self._client = client
        self._applications = applications
        self._ownership = ownership
        self._queue, self._queued = anyio.create_memory_object_stream[_Occurrence](_QUEUE_SIZE)
        self._unsettled: dict[AppKey, AppFacts] = {}  # as each was before its status changed
        self._settling: Controller[AppKey, None] = Controller(workers=1)
        self._quiet_until = 0.0
        self._busy_until = 0.0

    def saved(self, before: AppFacts, after: AppFacts, app: Application) -> None:
        self._busy_until = anyio.current_time() + _LULL
        for notice in operation_notices(before, after, app.operation_state):
            self._add(app.key, app.uid, notice)
        self._report_hold(app, before.held or HeldSet(), after.held or HeldSet())
        if app.key not in self._unsettled and status_notices(before, after):
            self._unsettled[app.key] = before
            self._settling.enqueue(app.key, delay=_SETTLING)

    def set_saved(self, before: ApplicationSet, after: ApplicationSet) -> None:
        self._report_hold(after, held_set_of(before), held_set_of(after))

    def _report_hold(self, holder: Application | ApplicationSet, before: HeldSet, after: HeldSet) -> None:
        for notice in hold_notices(before, after):
            (log.warning if notice.type == "Warning" else log.info)(_LOGGED_AS[notice.reason], message=notice.message)
            self._add(holder.key, holder.uid, notice, type(holder).__name__)

    async def run(self) -> None:
        with self._queue, self._queued:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._settling.run, self._report_settled)
                async for occurrence in self._queued:
                    if anyio.current_time() < self._busy_until:
                        await anyio.sleep(_SPACING)
                    self.outcomes[await self._send(occurrence.key, _event(*occurrence))] += 1

    async def _report_settled(self, key: AppKey) -> Done:
        before = self._unsettled.pop(key)
        if record := self._applications.last_seen(key):
            for notice in status_notices(before, record.facts):
                self._add(key, record.uid, notice)
        return Done()

    def _add(self, key: AppKey, uid: str, notice: Notice, kind: str = APPLICATIONS.kind) -> None:
        try:
            self._queue.send_nowait(_Occurrence(key, uid, notice, time.time_ns(), kind))
        except (anyio.WouldBlock, anyio.ClosedResourceError):
            self.outcomes["dropped"] += 1

    async def _send(self, key: AppKey, event: Obj) -> str:
        if (term := self._ownership.term_for(key)) is None:
            return "dropped"
        try:
            with term.fenced():
                await self._client.request("POST", _EVENTS.path(key.namespace), body=event, timeout=10)
        except KubeError as error:
            if anyio.current_time() >= self._quiet_until:
                self._quiet_until = anyio.current_time() + _WARN_EVERY
                log.warning("cannot record an Event", app=str(key), error=str(error))
            return "failed"
        return "sent"


def _event(key: AppKey, uid: str, notice: Notice, at_ns: int, kind: str) -> Obj:
    at = format_time(at_ns / 1e9)
    subject = {"apiVersion": APPLICATIONS.api_version, "kind": kind, **key._asdict(), "uid": uid}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{key.name[:230].rstrip('.-')}.{at_ns:x}"},
        "involvedObject": subject,
        "source": {"component": "lockstep"},
        **notice._asdict(),
        "message": clip(notice.message, _LONGEST_MESSAGE),
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    }
