"""`/metrics`. It is read off the service's state in one instant, and put into text off the event loop."""

import socket
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from anyio import get_running_tasks, to_thread
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from reconciler import installed_version
from reconciler.cluster.clusters import Cluster
from reconciler.cluster.facts import AppFacts, public_url
from reconciler.controllers.ownership import uptime
from reconciler.kube.discovery import Discovery
from reconciler.manager.manager import Manager
from reconciler.manager.meters import Syncs, flag
from reconciler.model.application import AppKey
from reconciler.model.conditions import ConditionType

_APP = "namespace name project"
_REJECTIONS = ("empty", "truncated", "format", "authentication", "count", "doubted")

Rows = Iterable[tuple[Sequence[str], float]]


def _family(name: str, meaning: str, labels: str, rows: Rows) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(name, meaning, labels=labels.split())
    for values, number in rows:
        family.add_metric(values, number)
    return family


def _single(name: str, meaning: str, number: float) -> Metric:
    return _family(name, meaning, "", [((), number)])


def _by(name: str, meaning: str, label: str, numbers: Mapping[str, float]) -> Metric:
    return _family(name, meaning, label, (([value], number) for value, number in numbers.items()))


@dataclass
class _Families:
    families: Iterable[Metric]
    labels: Mapping[str, str]  # for every sample

    def collect(self) -> Iterable[Metric]:
        for family in self.families:
            if self.labels:
                family.samples = [each._replace(labels={**each.labels, **self.labels}) for each in family.samples]
            yield family


class OwnedApp(NamedTuple):
    key: AppKey
    facts: AppFacts
    server: str
    syncs: Syncs | None
    orphans: int

    @property
    def labels(self) -> tuple[str, ...]:
        return *self.key, self.facts.project


async def scrape(manager: Manager, labels: Mapping[str, str]) -> bytes:
    syncs, owns = manager.meters.syncs, manager.ownership.term_for
    orphans = manager.reconciler.dependencies.orphans.counts if manager.reconciler else {}
    apps = [
        OwnedApp(key, record.facts, manager.server_of(record.destination), syncs.get(key), orphans.get(key, 0))
        for key, record in manager.applications.records()
        if owns(key) and not manager.config.shadow  # beside Argo CD, a shadow would double each app
    ]
    rest = [*_queues(manager), *_clusters(list(manager.clusters)), *_watches(manager), *_renders(manager)]
    rest += _replica(manager)
    return await to_thread.run_sync(
        generate_latest, _Families(chain(app_families(apps), rest, manager.meters.registry.collect()), labels)
    )


def app_families(apps: Sequence[OwnedApp]) -> Iterator[Metric]:
    yield _family(
        "argocd_app_info",
        "One for each app that this replica owns.",
        f"{_APP} autosync_enabled repo dest_server dest_namespace sync_status health_status operation",
        ((_info(app), 1) for app in apps),
    )
    yield _family(
        "argocd_app_condition",
        "An app's conditions, by type.",
        f"{_APP} condition",
        (
            ((*app.labels, condition), count)
            for app in apps
            if app.facts.conditions
            for condition, count in Counter(app.facts.conditions).items()
        ),
    )
    yield _family(
        "argocd_app_sync_total",
        "Operations that ended.",
        f"{_APP} dest_server phase dry_run",
        (
            ((*app.labels, app.server, phase, flag(dry_run)), count)
            for app in apps
            if app.syncs
            for (phase, dry_run), count in app.syncs.outcomes.items()
        ),
    )
    yield _family(
        "argocd_app_sync_duration_seconds_total",
        "Seconds that those operations took.",
        f"{_APP} dest_server",
        (((*app.labels, app.server), app.syncs.seconds) for app in apps if app.syncs),
    )
    yield _family(
        "argocd_app_orphaned_resources_count",
        "Orphans that an app warns of.",
        _APP,
        ((app.labels, app.orphans) for app in apps if app.orphans),
    )
    having = Counter(condition for app in apps for condition in set(app.facts.conditions))
    yield _single("lockstep_held_prunes", "Apps whose prune is held.", having[ConditionType.PRUNE_HELD])
    yield _single("lockstep_long_waits", "Apps that wait for over 5 minutes.", having[ConditionType.LONG_WAIT])


def _info(app: OwnedApp) -> tuple[str, ...]:
    facts = app.facts
    where = facts.repo, app.server, facts.dest_namespace
    return (
        *app.labels,
        flag(facts.automated),
        *where,
        facts.sync or "Unknown",
        facts.health or "Unknown",
        facts.operation,
    )


def _queues(manager: Manager) -> Iterator[Metric]:
    queues = manager.controller.queue
    waiting = {
        "app_reconciliation_queue": (len(queues.refreshes), queues.refreshes.longest_wait),
        "app_operation_processing_queue": queues.waiting_operations,
    }
    depths = (((name, name), depth) for name, (depth, _) in waiting.items())
    yield _family("workqueue_depth", "Apps that wait for a worker.", "controller name", depths)
    ages = {name: age for name, (_, age) in waiting.items()}
    yield _by("lockstep_queue_age_seconds", "How long the oldest of them has waited.", "name", ages)
    yield _single("lockstep_silent_pass_seconds", "The longest pass without progress.", manager.liveness().silent_pass)
    yield _single("lockstep_tasks", "Running asyncio tasks.", len(get_running_tasks()))


def _clusters(clusters: Sequence[Cluster]) -> Iterator[Metric]:
    named = {public_url(cluster.spec.server): cluster for cluster in clusters}
    versions = {
        server: cluster.discovery.kube_version if isinstance(cluster.discovery, Discovery) else ""
        for server, cluster in named.items()
    }
    info = (((server, versions[server], cluster.spec.name), 1) for server, cluster in named.items())
    yield _family("argocd_cluster_info", "One for each cluster in use.", "server k8s_version name", info)
    reached = (((server, versions[server]), cluster.reachable) for server, cluster in named.items())
    yield _family("argocd_cluster_connection_status", "Whether it answers.", "server k8s_version", reached)
    objects = {server: sum(len(store) for _, store in cluster.live.stores()) for server, cluster in named.items()}
    yield _by("argocd_cluster_api_resource_objects", "Objects in the live cache.", "server", objects)
    kinds = {server: len({kind for kind, _ in cluster.live.stores()}) for server, cluster in named.items()}
    yield _by("argocd_cluster_api_resources", "Kinds that are watched.", "server", kinds)
    events = (((server, *kind), count) for server, each in named.items() for kind, count in each.live.events.items())
    yield _family("argocd_cluster_events_total", "Changes to cached objects.", "server group kind", events)
    waits = {server: cluster.live.barrier_waits for server, cluster in named.items()}
    yield _by("lockstep_barrier_waits_total", "Refreshes that found the cache behind a write.", "server", waits)


def _watches(manager: Manager) -> Iterator[Metric]:
    now = uptime()
    lags: dict[tuple[str, str], float] = {}
    up: dict[tuple[str, str], bool] = {}
    for server, kind, store in manager.watches():  # a kind may have one for each namespace
        lags[server, kind] = max(lags.get((server, kind), 0), manager.watch_lags.of(store, now))
        up[server, kind] = up.get((server, kind), True) and store.doubt is None
    yield _family("lockstep_watch_lag_seconds", "How long a known change is overdue.", "server kind", lags.items())
    yield _family("lockstep_watch_up", "Whether the kind is listed and watched.", "server kind", up.items())


def _renders(manager: Manager) -> Iterator[Metric]:
    cache = manager.manifests.stats
    yield _single("lockstep_renders_total", "Runs of a tool on a source.", manager.renderer.stats.renders)
    lookups = {"hit": cache.hits, "miss": cache.misses}
    yield _by("lockstep_manifest_cache_lookups_total", "Lookups of renders.", "result", lookups)
    rejected = dict.fromkeys(_REJECTIONS, 0) | cache.dropped
    yield _by("lockstep_manifest_cache_rejected_total", "Entries that failed a check.", "reason", rejected)
    sender = socket.gethostname(), "argocd-application-controller"
    commands = cache.commands.items() if manager.config.shares_cache else ()
    sent = (((*sender, command, flag(failed)), count) for (command, failed), count in commands)
    yield _family("argocd_redis_request_total", "Commands for Redis.", "hostname initiator command failed", sent)


def _replica(manager: Manager) -> Iterator[Metric]:
    yield _by("lockstep_build_info", "The version that this replica runs.", "version", {installed_version(): 1})
    shards, terms = 0 if manager.config.shadow else manager.config.shards, manager.ownership.terms
    held = (((str(shard), str(shards)), shard in terms and terms[shard].valid) for shard in range(1, shards + 1))
    yield _family("lockstep_lease_held", "Whether this replica owns the shard.", "shard shards", held)
    losses = manager.elector.losses if manager.elector else 0
    yield _single("lockstep_leases_lost_total", "Leases that were lost, not handed over.", losses)
    yield _by("lockstep_events_total", "Kubernetes Events, by what became of them.", "result", manager.events.outcomes)
