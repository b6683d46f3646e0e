"""The keys of Argo CD's ConfigMaps and Secrets that Lockstep does not read, and what to say of each."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from reconciler.model.decoding import parse_bool
from reconciler.model.globs import matches

_PARAMS = "argocd-cmd-params-cm"
_SAME = ""
_NO_HYDRATOR = "Lockstep has no source hydrator"
_UNKNOWN = "Lockstep does not read it"
_NO_SHARDING = "shards are set by --shards"

# What to say of a key, by the first entry that has a glob for it. Keys that steer Argo CD's other programs (its API
# server, UI, login, notifications) or only tune its internals change nothing that Lockstep does.
_CONFIG = {
    "application.{instanceLabelKey,resourceTrackingMethod} application.sync.impersonation.* installationID": _SAME,
    "cluster.inClusterEnabled globalProjects timeout.reconciliation{,.jitter} timeout.hard.reconciliation": _SAME,
    "{helm,kustomize,jsonnet}.enable helm.valuesFileSchemes kustomize.buildOptions* kustomize.path.*": _SAME,
    "resource.{exclusions,inclusions,compareoptions,customizations,ignoreResourceUpdatesEnabled}": _SAME,
    "resource.customizations.{health,useOpenLibs,ignoreDifferences,ignoreResourceUpdates,knownTypeFields}.*": _SAME,
    "url additionalUrls passwordPattern {accounts,admin,dex,exec,extension,ga,help,oidc,server,ui,users}.*": _SAME,
    "statusbadge.* *.links application.allowedNodeLabels resource.customLabels": _SAME,
    "application.sync.requireOverridePrivilegeForRevisionSync": _SAME,
    "resource.customizations.actions.*": "resource actions need Argo CD's API server, and --argocd-redis-url",
    "resource.respectRBAC": "not needed: only rendered kinds are watched, and a forbidden one is an error on its apps",
    "resource.sensitive.mask.annotations": "not needed: diffs mask all but Argo CD's and Lockstep's own annotations",
    "resource.{include,exclude}EventLabelKeys": "not read",
    "kustomize.version.*": "not read: rename it to kustomize.path.<version>",
    "sourceHydrator.* commit.author.*": _NO_HYDRATOR,
}
_COMMAND_PARAMS = {
    "application.namespaces redis.compression redis.key.prefix": _SAME,
    "applicationsetcontroller.enable.git.submodule": "not read: set ARGOCD_GIT_MODULES_ENABLED for Lockstep",
    "{server,dexserver,commitserver,applicationsetcontroller,notificationscontroller}.* {repo,commit}.server": _SAME,
    "controller.{status,operation}.processors controller.{repo.server,cluster.cache,grpc}.*": _SAME,
    "*.cache.expiration *.parallelism.limit *.profile.enabled reposerver.{tls,grpc,client}.*": _SAME,
    "reposerver.{disable.tls,listen.address,metrics.listen.address} controller.resource.health.persist": _SAME,
    "redis.*": "not read: pass --redis-url and --argocd-redis-url",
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
    "webhookManifestCacheWarmDisabled": _SAME,
}
_CLOUD_LOGINS = ("gcpServiceAccountKey", "useAzureWorkloadIdentity", "azure*")
_CLUSTER = {"name server namespaces clusterResources project config": _SAME, "shard": _NO_SHARDING}


class Note(NamedTuple):
    """Names a key, never its value."""

    setting: str
    effect: str
    unsupported: bool = False

    @property
    def is_unknown(self) -> bool:
        return self.effect == _UNKNOWN

    def __str__(self) -> str:
        return f"{self.setting}: {self.effect}"


def notes_on_config(config: Mapping[str, str], params: Mapping[str, str]) -> list[Note]:
    return [*_of_keys("argocd-cm", config, _CONFIG), *_of_keys(_PARAMS, params, _COMMAND_PARAMS)]


def notes_on_secret(name: str, secret_type: str, data: Mapping[str, str]) -> Iterator[Note]:
    place = f"Secret {name}"
    if secret_type == "cluster":
        yield from _of_keys(place, data, _CLUSTER)
    elif secret_type in ("repository", "repo-creds"):
        logins = sorted(key for key in data if any(matches(glob, key) for glob in _CLOUD_LOGINS))
        for key in logins:
            if parse_bool(data[key].strip() or "false") is not False:
                yield Note(f"{place}: {key}", "use a token, a key or a GitHub App", unsupported=True)
        yield from _of_keys(place, {key: value for key, value in data.items() if key not in logins}, _REPOSITORY)
    elif secret_type in ("repository-write", "repo-write-creds"):
        yield Note(place, _NO_HYDRATOR)
    elif secret_type not in ("", "scm-creds"):  # those are read when a generator names them
        yield Note(f"{place}: secret-type {secret_type}", _UNKNOWN)


def _of_keys(place: str, data: Mapping[str, str], table: Mapping[str, str]) -> Iterator[Note]:
    for key in sorted(key for key, value in data.items() if value.strip()):
        fitting = (effect for globs, effect in table.items() if any(matches(glob, key) for glob in globs.split()))
        if effect := next(fitting, _UNKNOWN):
            yield Note(f"{place}: {key}", effect)
