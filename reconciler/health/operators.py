"""Rules for the custom resources that conventions alone would get wrong, from each project's API docs.

A row's first case that holds decides. If none does, the conventions decide. A case is one of:

    Ready=False             a condition, also of a parent or listener
    Ready=False/Pending     with its reason
    .status.phase=Failed    a field; `*` stands for any member of a map

Values and reasons are globs, and `|` separates alternatives.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from reconciler.health.conventions import condition_lists
from reconciler.health.crd import Promise
from reconciler.health.fields import explanation
from reconciler.health.generation import lag, stated_generation
from reconciler.model.globs import matches
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import GroupKind, Obj, text

OK, WAIT, PAUSED, FAIL = (
    HealthStatus.HEALTHY,
    HealthStatus.PROGRESSING,
    HealthStatus.SUSPENDED,
    HealthStatus.DEGRADED,
)


class Operator(NamedTuple):
    project: str
    kinds: str  # globs for `group/Kind`, with spaces between
    cases: Mapping[str, HealthStatus] = {}
    promise: Promise | None = Promise.RULE  # None: as its CRD says


_NEVER_REPORT = """
    argoproj.io/*Template
    {cluster.x-k8s.io,*.cluster.x-k8s.io}/{*Template,*Identity,ClusterClass}
    *.{crossplane,upbound}.io/{*ProviderConfig*,Composition*,EnvironmentConfig,*RuntimeConfig,ControllerConfig}
    *.crossplane.io/{ImageConfig,StoreConfig}
    {networking,security,telemetry,extensions}.istio.io/*
    cilium.io/*NetworkPolicy
    gateway.networking.k8s.io/ReferenceGrant
    generators.external-secrets.io/*
    kafka.strimzi.io/KafkaNodePool
    keda.sh/*TriggerAuthentication
    monitoring.coreos.com/{*Monitor,*Config,Probe,PrometheusRule}
    notification.toolkit.fluxcd.io/{Alert,Provider}
    source.toolkit.fluxcd.io/HelmRepository
"""

OPERATORS = (
    Operator("", _NEVER_REPORT, promise=Promise.NONE),  # or only some of their objects do, or only failures
    Operator(
        "ApplicationSet",
        "argoproj.io/ApplicationSet",
        {
            "ErrorOccurred=True": FAIL,
            "ResourcesUpToDate=False": FAIL,
            "RolloutProgressing=True": WAIT,
            "ResourcesUpToDate=True": OK,
        },
    ),
    Operator("Argo Rollouts", "argoproj.io/{AnalysisRun,Experiment}", {".status.phase=Inconclusive": FAIL}),
    Operator(
        "cert-manager",
        "cert-manager.io/*",
        {
            "Issuing=True": WAIT,
            "Issuing=False/Failed": FAIL,
            "Ready=False/Pending|InProgress|DoesNotExist": WAIT,
            "Ready=False": FAIL,
        },
    ),
    Operator(
        "CloudNativePG",
        "postgresql.cnpg.io/Cluster",
        {
            "cnpg.io/hibernation=True": PAUSED,
            ".status.phase=Waiting for user action": PAUSED,
            ".status.phase=Unable to*|*cannot*|*unrecoverable*|*invalid*": FAIL,
            "Ready=False": WAIT,
            ".status.phase=Cluster in healthy state": OK,
            ".status.phase=?*": WAIT,
        },
    ),
    Operator(
        "CloudNativePG",
        "postgresql.cnpg.io/{Database,Publication,Subscription}",
        {".status.applied=False": FAIL, ".status.applied=True": OK},
    ),
    Operator("Cluster API", "cluster.x-k8s.io/MachineHealthCheck", {"RemediationAllowed=False": FAIL}, promise=None),
    # A pool that its cloud scales is in the phase Scaling much of the time.
    Operator("Cluster API", "cluster.x-k8s.io/MachinePool", {".status.phase=Failed": FAIL, "Ready=True": OK}),
    Operator(
        "Cluster API",
        "cluster.x-k8s.io/{Cluster,Machine,MachineDeployment,MachineSet}",
        {".status.phase=Failed": FAIL, "Paused=True": PAUSED, "ScalingUp=True": WAIT, "ScalingDown=True": WAIT},
    ),
    Operator(
        "Crossplane",
        "*.{crossplane,upbound}.io/*",
        {"Synced=False/ReconcilePaused": PAUSED, "Synced=False": FAIL, "LastAsyncOperation=False": FAIL},
        promise=None,
    ),
    Operator(
        "External Secrets",
        "external-secrets.io/*",
        {"Ready=False": FAIL, "Ready=True": OK, "NotReady=True": FAIL, "PartiallyReady=True": FAIL},
    ),
    Operator(
        "Gateway API",
        "gateway.networking.k8s.io/*",
        {"Accepted=False/Pending": WAIT, "Accepted=False": FAIL, "ResolvedRefs=False": FAIL},
    ),
    # Its phase is that of a commit's check, and not its own.
    Operator("GitOps Promoter", "promoter.argoproj.io/CommitStatus", {"Ready=True": OK}),
    Operator(
        "Gloo Edge",
        "{gloo,gateway}.solo.io/*",
        {
            f".status{place}.state={states}": status
            for states, status in (("Rejected|Warning|2|3", FAIL), ("Pending|0", WAIT), ("Accepted|1", OK))
            for place in ("", ".statuses.*")
        },
        promise=None,
    ),
    Operator(
        "KEDA",
        "keda.sh/Scaled*",
        {"Paused=True": PAUSED, "Ready=False": FAIL, "Fallback=True": FAIL, "Ready=True": OK},
    ),
    Operator("Knative", "operator.knative.dev/*", {"InstallSucceeded=False": FAIL, "Ready=False": WAIT}),
    Operator("Knative", "*.knative.dev/*", {"Ready=False": FAIL, "Ready=True": OK, "Ready=Unknown": WAIT}, None),
    Operator(
        "KubeVirt",
        "cdi.kubevirt.io/DataVolume",
        {".status.phase=WaitForFirstConsumer|PendingPopulation": OK},  # it is filled once a machine uses it
    ),
    Operator(
        "Longhorn",
        "longhorn.io/Volume",
        {".status.robustness=faulted": FAIL, ".status.robustness=degraded": WAIT, ".status.state=detached": OK},
    ),
    Operator(
        "Operator Lifecycle Manager",
        "operators.coreos.com/Subscription",
        {
            "ResolutionFailed=True": FAIL,
            "InstallPlanFailed=True": FAIL,
            ".status.installedCSV=?*": OK,  # an upgrade may wait for approval for months
            ".status.state=?*": WAIT,
        },
    ),
    Operator(
        "Prometheus Operator",
        "monitoring.coreos.com/*",
        {"Reconciled=False": FAIL, "Available=False|Degraded": WAIT},
        promise=None,
    ),
    Operator("Sealed Secrets", "bitnami.com/SealedSecret", {"Synced=False": FAIL}, promise=None),
    Operator(
        "Strimzi",
        "kafka.strimzi.io/*",
        {
            "ReconciliationPaused=True": PAUSED,
            "NotReady=True/Creating": WAIT,
            "NotReady=True": FAIL,
            "ProposalReady=True": PAUSED,
            "PendingProposal=True": WAIT,
            "Rebalancing=True": WAIT,
        },
    ),
    Operator("Velero", "velero.io/BackupStorageLocation", {".status.phase=Unavailable": FAIL}, promise=None),
)


@lru_cache(maxsize=1024)
def operator_of(kind: GroupKind) -> Operator | None:
    name = f"{kind.group}/{kind.kind}"
    return next((each for each in OPERATORS if any(matches(glob, name) for glob in each.kinds.split())), None)


def by_cases(obj: Obj, operator: Operator) -> Health | None:
    for case, status in operator.cases.items():
        subject, _, wanted = case.partition("=")
        find = _by_field if subject.startswith(".") else _by_condition
        if health := next(find(obj, subject, wanted, status), None):
            return health
    return None


def _by_field(obj: Obj, path: str, wanted: str, status: HealthStatus) -> Iterator[Health]:
    *steps, name = path[1:].split(".")
    holders = [obj]
    for step in steps:
        below = (part for each in holders for part in (each.values() if step == "*" else [each.get(step)]))
        holders = [part for part in below if isinstance(part, dict)]
    for holder in holders:
        if isinstance(value := holder.get(name), str | int) and _is_among(str(value), wanted):
            yield Health(status, explanation(holder) or f"{path[1:]} is {value}")


def _by_condition(obj: Obj, type_: str, wanted: str, status: HealthStatus) -> Iterator[Health]:
    values, _, reasons = wanted.partition("/")
    for each in chain.from_iterable(condition_lists(obj)):
        value = str(each.get("status"))
        if each.get("type") == type_ and _is_among(value, values) and _is_among(text(each, "reason"), reasons or "*"):
            yield lag(obj, stated_generation(each) or None) or Health(
                status, explanation(each) or f"{type_} is {value}"
            )


def _is_among(value: str, globs: str) -> bool:
    return any(matches(glob, value) for glob in globs.split("|"))
