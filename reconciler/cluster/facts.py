"""The little of an Application that metrics, Events and indexes need, taken once for each version. Pure."""

import sys
from functools import lru_cache

import msgspec

from reconciler.deletion.hold import HeldSet, held_set_of
from reconciler.model.application import AppKey, Application
from reconciler.model.application_set import owning_set
from reconciler.model.conditions import shown_conditions
from reconciler.model.objects import dig
from reconciler.model.repo_urls import normalize, redacted
from reconciler.model.sharing import shared
from reconciler.sync import record


def public_url(url: str) -> str:
    """Fit for a label. It cuts more than `redacted`: a query, and a password with a slash that was not escaped."""
    scheme, _, rest = url.partition("://")
    if scheme.strip().lower() in ("http", "https"):
        url = f"{scheme}://{rest.rpartition('@')[2]}"
    return redacted(url).partition("?")[0]


@lru_cache(maxsize=1024)
def _repo_label(url: str) -> str:
    return normalize(public_url(url))


class AppFacts(msgspec.Struct, frozen=True, gc=False):
    project: str
    automated: bool
    repo: str
    dest_namespace: str
    sync: str
    health: str
    operation: str  # "sync", "delete" or ""
    conditions: tuple[str, ...]  # their types
    phase: str  # of the recorded operation
    attempt: str  # tells that operation from the next
    held: HeldSet | None
    owner: tuple[str, str] | None  # the name and UID of its ApplicationSet
    depends_on: tuple[AppKey, ...]

    @property
    def operating(self) -> bool:
        return self.phase in ("Running", "Terminating")


def facts_of(app: Application) -> AppFacts:
    """Takes any object that the CRD admits, so it does not parse the spec."""

    def text(*path: str) -> str:
        return sys.intern(str(dig(app.raw, *path) or ""))  # most values are the same for thousands of apps

    automated, saved = dig(app.raw, "spec", "syncPolicy", "automated"), record.saved_state(app)
    repo = str(dig(app.sources.items[0], "repoURL") or "") if app.sources.items else ""
    syncing = dig(app.raw, "operation", "sync") is not None
    return AppFacts(
        project=text("spec", "project") or "default",
        automated=automated is not None and dig(automated, "enabled") is not False,
        repo=_repo_label(repo),
        dest_namespace=text("spec", "destination", "namespace"),
        sync=text("status", "sync", "status"),
        health=text("status", "health", "status"),
        operation="delete" if text("metadata", "deletionTimestamp") else "sync" if syncing else "",
        conditions=tuple(sys.intern(str(dig(each, "type"))) for each in shown_conditions(app)),
        phase=text("status", "operationState", "phase"),
        attempt=saved.attempt if saved else "",
        held=held_set_of(app) or None,
        owner=shared(owning_set(app.raw)),
        depends_on=app.depends_on,
    )


def operation_began(before: AppFacts, after: AppFacts) -> bool:
    """Whether a write of ours took up a request. A retry, or a newer sync that replaces one, is no new operation."""
    return bool(after.phase) and not before.operating and (after.operating or after.attempt != before.attempt)


def operation_ended(before: AppFacts, after: AppFacts) -> bool:
    return not after.operating and (before.operating or operation_began(before, after))
