"""The settings of the control namespace that Lockstep does not support, or treats differently."""

import base64
from collections.abc import Iterator, Mapping, Sequence

from reconciler.explain.shadow.report import Remark
from reconciler.kube.client import KubeClient
from reconciler.kube.resource import CONFIG_MAPS, SECRETS
from reconciler.model.globs import matches
from reconciler.model.objects import Obj, labels_of
from reconciler.model.project import Project
from reconciler.settings import SECRET_TYPE, Settings

_PARAMS = "argocd-cmd-params-cm"
_SAME = ""
_NO_HYDRATOR = "Lockstep has no source hydrator"
_NO_SHARDING = "shards are set by --shards"

# What to say of a key, by the first entry that has a glob for it. Keys that steer Argo CD's other programs (its API
# server, UI, login, ApplicationSets, notifications) or only tune its internals change nothing that Lockstep does.
_CONFIG = {
    "application.{instanceLabelKey,resourceTrackingMethod} application.sync.impersonation.* installationID": _SAME,
    "cluster.inClusterEnabled globalProjects timeout.reconciliation{,.jitter} timeout.hard.reconciliation": _SAME,
    "{helm,kustomize,jsonnet}.enable helm.valuesFileSchemes kustomize.buildOptions* kustomize.path.*": _SAME,
    "resource.{exclusions,inclusions,compareoptions,customizations,ignoreResourceUpdatesEnabled}": _SAME,
    "resource.customizations.{health,useOpenLibs,ignoreDifferences,ignoreResourceUpdates,knownTypeFields}.*": _SAME,
    "url additionalUrls passwordPattern {accounts,admin,dex,exec,extension,ga,help,oidc,server,ui,users}.*": _SAME,
    "statusbadge.* *.links application.allowedNodeLabels resource.customLabels": _SAME,
    "application.sync.requireOverridePrivilegeForRevisionSync": _SAME,
    "resource.customizations.actions.*": "resource actions need Argo CD's API server",
    "resource.respectRBAC": "not needed: only rendered kinds are watched, and a forbidden one is an error on its apps",
    "resource.sensitive.mask.annotations": "not read: an annotation is masked only where it repeats a Secret's value",
    "resource.{include,exclude}EventLabelKeys": "not read",
    "kustomize.version.*": "not read: rename it to kustomize.path.<version>",
    "sourceHydrator.* commit.author.*": _NO_HYDRATOR,
}
_COMMAND_PARAMS = {
    "application.namespaces": _SAME,
    "{server,dexserver,commitserver,applicationsetcontroller,notificationscontroller}.* {repo,commit}.server": _SAME,
    "controller.{status,operation}.processors controller.{repo.server,cluster.cache,grpc}.*": _SAME,
    "*.cache.expiration *.parallelism.limit *.profile.enabled reposerver.{tls,grpc,client}.*": _SAME,
    "reposerver.{disable.tls,listen.address,metrics.listen.address} controller.resource.health.persist": _SAME,
    "redis.*": "not read: pass --redis-url",
    "{controller,reposerver}.log.* log.*": "not read: pass --log-level and --log-format",
    "otlp.*": "Lockstep sends no traces",
    "hydrator.enabled controller.hydration.*": _NO_HYDRATOR,
    "controller.sync.timeout.seconds": "not read: pass --sync-timeout",
    "controller.sync.wave.delay.seconds": "there is no pause between waves",
    "controller.self.heal.*": "not read: self-heal waits 0, 2, 6, 18 s and so on, up to 5 minutes",
    "controller.sharding.*": _NO_SHARDING,
    "controller.diff.server.side": "not read: a dry run is made whenever a local proof fails",
    "controller.repo.error.grace.period.seconds": "not read: it is 180 s",
    "reposerver.allow.oob.symlinks": "not read: a symlink that leaves the repository always fails the render",
    "reposerver.enable.git.submodule": "not read: set ARGOCD_GIT_MODULES_ENABLED for Lockstep",
}
_REPOSITORY = {
    "url type name project username password bearerToken sshPrivateKey tlsClientCert{Data,Key} githubApp*": _SAME,
    "insecure{,IgnoreHostKey,OCIForceHttp} enable{Lfs,OCI} forceHttpBasicAuth proxy noProxy depth": _SAME,
}
_CLOUD_LOGINS = ("gcpServiceAccountKey", "useAzureWorkloadIdentity", "azure*")
_CLUSTER = {"name server namespaces clusterResources project config": _SAME, "shard": _NO_SHARDING}


async def audit(client: KubeClient, namespace: str, settings: Settings, more: Sequence[str]) -> tuple[Remark, ...]:
    """`more` are problems with health scripts. Raises KubeError."""
    params = await client.json("GET", CONFIG_MAPS.path(namespace), params={"fieldSelector": f"metadata.name={_PARAMS}"})
    secrets = await client.json("GET", SECRETS.path(namespace), params={"labelSelector": SECRET_TYPE})
    remarks = [
        *_of_problems(settings, more),
        *_of_keys("argocd-cm", settings.config, _CONFIG),
        *(each for found in params["items"] for each in _of_keys(_PARAMS, found.get("data") or {}, _COMMAND_PARAMS)),
        *(each for secret in secrets["items"] for each in _of_secret(secret)),
    ]
    return tuple(sorted(remarks, key=lambda remark: not remark.unsupported))


def _of_problems(settings: Settings, more: Sequence[str]) -> Iterator[Remark]:
    if settings.fatal:
        yield Remark("argocd-cm", f"nothing is synced: {settings.fatal.removeprefix('argocd-cm: ')}", unsupported=True)
    for problem in (*settings.problems, *more):
        place, _, effect = problem.partition(": ")
        yield Remark(place, effect) if effect else Remark("a setting", problem)
    for name, project in sorted(settings.projects.items()):
        if problem := (project.refuse_unenforceable() or "") if isinstance(project, Project) else project:
            yield Remark(f"AppProject {name}", f"its apps are not synced: {problem}", unsupported=True)


def _of_keys(place: str, data: Mapping[str, str], table: Mapping[str, str]) -> Iterator[Remark]:
    for key in sorted(key for key, value in data.items() if value.strip()):
        fitting = (effect for globs, effect in table.items() if any(matches(glob, key) for glob in globs.split()))
        if effect := next(fitting, "Lockstep does not read it"):
            yield Remark(f"{place}: {key}", effect)


def _of_secret(secret: Obj) -> Iterator[Remark]:
    """Names keys, never values."""
    place, kind = f"Secret {secret['metadata']['name']}", labels_of(secret)[SECRET_TYPE]
    data = {key: base64.b64decode(value).decode(errors="replace") for key, value in (secret.get("data") or {}).items()}
    if kind == "cluster":
        yield from _of_keys(place, data, _CLUSTER)
    elif kind in ("repository", "repo-creds"):
        for key in sorted(key for key in data if any(matches(glob, key) for glob in _CLOUD_LOGINS)):
            if data.pop(key).strip().lower() not in ("", "false"):
                yield Remark(f"{place}: {key}", "use a token, a key or a GitHub App", unsupported=True)
        yield from _of_keys(place, data, _REPOSITORY)
    elif kind in ("repository-write", "repo-write-creds"):
        yield Remark(place, _NO_HYDRATOR)
