"""The metrics that have to be counted as things happen. All others are read off at scrape time."""

import collections
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from reconciler.cluster.facts import AppFacts, operation_ended, public_url
from reconciler.kube.client import Observer
from reconciler.model.application import AppKey, Application
from reconciler.model.objects import dig
from reconciler.model.times import parse_time

disable_created_metrics()  # type: ignore[no-untyped-call]

# The namespace and the project of the app that this task works for.
acting_for: ContextVar[tuple[str, str] | None] = ContextVar("acting_for", default=None)

_VERBS = {"POST": "Create", "PUT": "Update", "PATCH": "Patch", "DELETE": "Delete"}
_REQUEST_LABELS = "namespace name project server response_code verb resource_kind resource_namespace dry_run"


class Syncs(NamedTuple):
    """Those of one app that ended on this replica."""

    outcomes: collections.Counter[tuple[str, bool]]  # by phase, and whether it was a dry run
    seconds: float


def verb_and_resource(method: str, path: str) -> tuple[str, str]:
    """Never a name, so that the number of series stays small. Discovery and the like have no resource."""
    parts = path.strip("/").split("/")
    parts = parts[{"api": 2, "apis": 3}.get(parts[0], len(parts)) :]
    if len(parts) > 2 and parts[0] == "namespaces":
        parts = parts[2:]
    return _VERBS.get(method, "List" if len(parts) == 1 else "Get"), parts[0] if parts else ""


class Meters:
    def __init__(self, namespace: str) -> None:
        self.registry = registry = CollectorRegistry()
        self.syncs: dict[AppKey, Syncs] = {}
        self._namespace = namespace
        ProcessCollector(registry=registry)
        counter, histogram = partial(Counter, registry=registry), partial(Histogram, registry=registry)
        self.refreshes = histogram(
            "argocd_app_reconcile",
            "Seconds that refreshes took.",
            ["namespace", "dest_server"],
            buckets=(0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16),
        )
        self.loop_lag = histogram(
            "lockstep_event_loop_lag_seconds",
            "How late a timer fires, sampled every second.",
            buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 5),
        )
        self._requests = counter("argocd_app_k8s_request", "Requests to API servers.", _REQUEST_LABELS.split())
        self._git_requests = counter("argocd_git_request", "Requests to Git servers.", ["repo", "request_type"])
        self._git_seconds = histogram(
            "argocd_git_request_duration_seconds",
            "Seconds that requests to Git servers took.",
            ["repo", "request_type"],
            buckets=(0.1, 0.25, 0.5, 1, 2, 4, 10, 20),
        )

    def requests_to(self, server: str) -> Observer:
        server = public_url(server)

        def observe(method: str, path: str, status: int, dry_run: bool) -> None:
            # A read may be that of a watch, which serves all apps.
            namespace, project = (method != "GET" and acting_for.get()) or (self._namespace, "")
            verb, resource = verb_and_resource(method, path)
            self._requests.labels(namespace, "", project, server, status, verb, resource, "", flag(dry_run)).inc()

        return observe

    def git_request(self, repository: str, request_type: str, seconds: float) -> None:
        labels = public_url(repository), request_type
        self._git_requests.labels(*labels).inc()
        self._git_seconds.labels(*labels).observe(seconds)

    def saved(self, before: AppFacts, after: AppFacts, app: Application) -> None:
        if operation_ended(before, after):
            state = app.operation_state
            began, ended = parse_time(state.get("startedAt")), parse_time(state.get("finishedAt"))
            outcomes, seconds = self.syncs.get(app.key) or (collections.Counter(), 0)
            outcome = after.phase, bool(dig(state, "operation", "sync", "dryRun"))
            self.syncs[app.key] = Syncs(
                outcomes + collections.Counter([outcome]), seconds + (max(0, ended - began) if began and ended else 0)
            )


def flag(value: bool) -> str:
    return "true" if value else "false"
