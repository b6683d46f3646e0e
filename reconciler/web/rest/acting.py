"""Carries out a request, for the API and for a command with a kubeconfig alike."""

from reconciler.deletion.hold import Action, Answer
from reconciler.explain import actions
from reconciler.kube.client import KubeClient
from reconciler.model.application import AppKey, Application
from reconciler.model.application_set import ApplicationSet
from reconciler.web.rest.messages import (
    ApproveRequest,
    PauseRequest,
    RefreshRequest,
    ResumeRequest,
    RollbackRequest,
    SyncRequest,
    TerminateRequest,
)

Request = (
    SyncRequest | RefreshRequest | TerminateRequest | RollbackRequest | ApproveRequest | PauseRequest | ResumeRequest
)

SetRequest = RefreshRequest | ApproveRequest


def verb_of(request: Request) -> str:
    """The last part of its endpoint's path."""
    return type(request).__name__.removesuffix("Request").lower()


async def perform(client: KubeClient, key: AppKey, request: Request, user: str) -> Application:
    """Returns the app as written."""
    match request:
        case SyncRequest():
            return await actions.sync(client, key, request, user)
        case RefreshRequest():
            return await actions.refresh(client, key, request.hard)
        case TerminateRequest():
            return await actions.terminate(client, key, request.operation_id)
        case RollbackRequest():
            return await actions.rollback(
                client,
                key,
                request.id,
                request.prune,
                user,
                reason=request.reason,
                shown_spec=request.spec_digest,
                shown_revisions=request.shown_revisions,
            )
        case PauseRequest():
            return await actions.pause(client, key, request.reason, user)
        case ResumeRequest():
            return await actions.resume(client, key, request.shown)
        case ApproveRequest():
            return await actions.answer_hold(
                client, key, request.shown, _answer(request, user), request.resources, shown_spec=request.spec_digest
            )


async def perform_on_set(client: KubeClient, key: AppKey, request: SetRequest, user: str) -> ApplicationSet:
    if isinstance(request, RefreshRequest):
        return await actions.refresh_set(client, key)
    return await actions.answer_set_hold(
        client, key, request.shown, _answer(request, user), request.resources, shown_spec=request.spec_digest
    )


def _answer(request: ApproveRequest, user: str) -> Answer:
    return Answer(Action.KEEP if request.keep else Action.DELETE, user)
