"""What the control namespace configures: argocd-cm and its kin, Secrets and AppProjects. All are optional."""

import base64
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from reconciler.diff import DiffSettings
from reconciler.diff.manifest import LAST_APPLIED
from reconciler.kube.clustersecret import config_problems
from reconciler.model.application import (
    IN_CLUSTER_NAME,
    IN_CLUSTER_SERVER,
    RESOURCES_FINALIZER,
    SKIP_RECONCILE,
    Destination,
    skips_reconcile,
)
from reconciler.model.application_set import set_param
from reconciler.model.decoding import bool_problems, exact_bool_problems, match_fields
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.globs import is_malformed, matches
from reconciler.model.objects import ARGO, GroupKind, Obj, annotations_of, comma_list, labels_of
from reconciler.model.project import Project, global_projects_problems, is_malformed_namespace_pattern
from reconciler.model.setting_keys import Note, notes_on_config, notes_on_secret
from reconciler.model.times import parse_duration
from reconciler.model.tracking import Tracking
from reconciler.sources.credentials import Credentials
from reconciler.sources.options import RenderOptions
from reconciler.sources.yamlread import read_documents

SECRET_TYPE = ARGO + "secret-type"
MAIN_SECRET = "argocd-secret"
SETTINGS_CONFIG_MAPS = ("argocd-cm", "argocd-cmd-params-cm", "argocd-ssh-known-hosts-cm", "argocd-tls-certs-cm")

_NEVER_MANAGED = {GroupKind("", "Event"), GroupKind("coordination.k8s.io", "Lease")}
_NEVER_MANAGED_GROUPS = {"events.k8s.io", "metrics.k8s.io"}
# Argo CD compares these as text. Each with what any other spelling counts as.
_EXACT_BOOLEANS = {
    "application.sync.impersonation.enabled": "false",
    "application.sync.impersonation.enforced": "true",
    "cluster.inClusterEnabled": "true",
    **dict.fromkeys(("helm.enable", "kustomize.enable", "jsonnet.enable"), "false"),
}


@dataclass(frozen=True)
class ClusterScope:
    """What a cluster Secret limits the controller to."""

    namespaces: frozenset[str] = frozenset()  # empty: all
    cluster_resources: bool = True

    def refusal(self, namespace: str) -> str:
        if not self.namespaces or namespace in self.namespaces or (not namespace and self.cluster_resources):
            return ""
        place = f"namespace {namespace}" if namespace else "cluster-scoped objects"
        return f"the cluster's Secret does not let Lockstep manage {place}"


@dataclass(frozen=True)
class ClusterSpec:
    server: str
    name: str
    config: str = field(default="", repr=False)  # the JSON of its Secret; empty for the cluster that we run in
    scope: ClusterScope = ClusterScope()
    project: str = ""
    skipped: bool = False
    warnings: tuple[str, ...] = field(default=(), compare=False)  # shown on its apps; no reason to reconnect

    def is_at(self, destination: str) -> bool:
        """For a server or a name."""
        return destination.rstrip("/") in (self.server, self.name)


@dataclass(frozen=True)
class ClusterSecret:
    """What the cluster generator may know of one."""

    name: str
    server: str
    project: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]


class MissingProjectError(InvalidSpecError):
    """No AppProject has that name."""


class _KindRule(msgspec.Struct, frozen=True, rename="camel"):
    api_groups: tuple[str, ...] | None = None
    kinds: tuple[str, ...] | None = None
    clusters: tuple[str, ...] | None = None

    def is_for(self, server: str) -> bool:
        return _any_matches(self.clusters, server)

    def covers(self, kind: GroupKind) -> bool:
        is_named = not self.kinds or "*" in self.kinds or kind.kind in self.kinds
        return is_named and _any_matches(self.api_groups, kind.group)


def _any_matches(patterns: Sequence[str] | None, text: str) -> bool:
    return not patterns or any(matches(pattern, text) for pattern in patterns)


@dataclass(frozen=True)
class KindFilter:
    exclusions: tuple[_KindRule, ...] = ()
    inclusions: tuple[_KindRule, ...] = ()

    def excludes(self, kind: GroupKind, server: str) -> bool:
        if kind in _NEVER_MANAGED or kind.group in _NEVER_MANAGED_GROUPS:
            return True
        if any(rule.is_for(server) and rule.covers(kind) for rule in self.exclusions):
            return True
        inclusions = [rule for rule in self.inclusions if rule.is_for(server)]
        return bool(inclusions) and not any(rule.covers(kind) for rule in inclusions)


@dataclass(frozen=True)
class Polling:
    """In seconds. Zero turns a timer off."""

    interval: float = 120
    jitter: float = 60
    hard_interval: float = 0


@dataclass(frozen=True)
class Settings:
    config: Mapping[str, str] = field(default_factory=dict)  # argocd-cm
    params: Mapping[str, str] = field(default_factory=dict)  # argocd-cmd-params-cm
    tracking: Tracking = Tracking()
    kinds: KindFilter = KindFilter()
    polling: Polling = Polling()
    diff: DiffSettings = DiffSettings()
    render: RenderOptions = field(default_factory=RenderOptions)
    credentials: Credentials = Credentials()
    webhook_secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    app_namespaces: tuple[str, ...] = ()
    clusters: Mapping[str, ClusterSpec] = field(default_factory=dict)
    cluster_secrets: tuple[ClusterSecret, ...] = ()
    projects: Mapping[str, Project | str] = field(default_factory=dict)  # a string says why it cannot be used
    deleted_projects: tuple[tuple[str, str], ...] = ()  # names and UIDs of those that Argo CD's finalizer keeps
    problems: tuple[str, ...] = ()  # settings that were left out
    notes: tuple[Note, ...] = ()  # on keys that are not read
    fatal: str = ""  # a setting that decides what may be touched cannot be read, so nothing is

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self.problems, *map(str, self.notes))

    @property
    def set_namespaces(self) -> list[str]:
        return comma_list(set_param(self.params, "namespaces"))

    @property
    def impersonates(self) -> bool:
        return self.config.get("application.sync.impersonation.enabled") == "true"

    @property
    def enforces_impersonation(self) -> bool:
        return self.config.get("application.sync.impersonation.enforced") != "false"

    def project(self, name: str) -> Project:
        if (found := self.projects.get(name)) is None:
            raise MissingProjectError(f"the project {name} does not exist")
        if isinstance(found, str):
            raise InvalidSpecError(found)
        return found

    def clusters_for(self, destination: Destination) -> list[ClusterSpec]:
        if destination.server:
            return [spec] if (spec := self.clusters.get(destination.server.rstrip("/"))) else []
        return [spec for spec in self.clusters.values() if spec.name == destination.name]


def read_settings(
    config_maps: Mapping[str, Obj], secrets: Sequence[Obj], projects: Collection[Obj], plugins: Path | None
) -> Settings:
    """Never fails: what cannot be read goes into `problems` or `fatal`."""
    config, params, known_hosts, tls_certs = (
        config_maps.get(name, {}).get("data") or {} for name in SETTINGS_CONFIG_MAPS
    )
    problems = [
        f"argocd-cm: {problem}"
        for key, otherwise in _EXACT_BOOLEANS.items()
        for problem in exact_bool_problems(config, key, otherwise)
    ]
    problems += global_projects_problems(config.get("globalProjects", ""))
    diff = DiffSettings.from_settings(config)
    credentials = Credentials.from_secrets(secrets, known_hosts.get("ssh_known_hosts", ""), tls_certs)
    clusters = _clusters(secrets, config, problems)
    settings = Settings(
        config=config,
        polling=_polling(config, problems),
        diff=diff,
        credentials=credentials,
        webhook_secrets=_webhook_secrets(secrets),
        params=params,
        app_namespaces=_app_namespaces(params, problems),
        clusters=clusters,
        cluster_secrets=cluster_secrets_among(secrets),
        projects=_projects(projects, config, credentials, clusters.values(), problems),
        deleted_projects=tuple(
            (metadata["name"], metadata["uid"])
            for metadata in (project["metadata"] for project in projects)
            if "deletionTimestamp" in metadata and RESOURCES_FINALIZER in metadata.get("finalizers", ())
        ),
        notes=(*notes_on_config(config, params), *(note for secret in secrets for note in _notes_on(secret))),
    )
    try:
        settings = replace(
            settings,
            tracking=Tracking.from_settings(config),
            kinds=KindFilter(
                _kind_rules(config, "resource.exclusions", problems),
                _kind_rules(config, "resource.inclusions", problems),
            ),
            render=RenderOptions.from_settings(config, plugins),
        )
    except LockstepError as error:
        settings = replace(settings, fatal=f"argocd-cm: {error}")
    return replace(settings, problems=(*problems, *diff.problems, *credentials.problems))


def _kind_rules(config: Mapping[str, str], name: str, problems: list[str]) -> tuple[_KindRule, ...]:
    documents = read_documents(config.get(name, "").encode(), name)
    written, unread = match_fields((documents and documents[0].value) or [], tuple[_KindRule, ...])
    try:
        rules = msgspec.convert(written, tuple[_KindRule, ...])
    except msgspec.ValidationError as error:
        raise LockstepError(f"{name} is malformed: {error}") from None
    for rule in rules:
        for pattern in filter(is_malformed, (*(rule.clusters or ()), *(rule.api_groups or ()))):
            # Only among the groups to include does a pattern that matches nothing permit less.
            if name == "resource.exclusions" or pattern in (rule.clusters or ()):
                raise LockstepError(f"{name} is malformed: {pattern!r} is not a valid pattern")
            unread.append(f"{pattern!r} is not a valid pattern, so it matches nothing")
    globs = (kind for rule in rules for kind in rule.kinds or () if kind != "*" and set(kind) & set("*?[{"))
    unread += (f"the kind {kind!r} matches nothing, since only a lone * is a wildcard there" for kind in globs)
    problems += (f"argocd-cm: {name}: {problem}" for problem in unread)
    return rules


def _app_namespaces(params: Mapping[str, str], problems: list[str]) -> tuple[str, ...]:
    patterns = tuple(comma_list(params.get("application.namespaces")))
    problems += (
        f"argocd-cmd-params-cm: application.namespaces: {pattern!r} is not a valid pattern, so it matches nothing"
        for pattern in filter(is_malformed_namespace_pattern, patterns)
    )
    return patterns


def _polling(config: Mapping[str, str], problems: list[str]) -> Polling:
    names = {
        "interval": "timeout.reconciliation",
        "jitter": "timeout.reconciliation.jitter",
        "hard_interval": "timeout.hard.reconciliation",
    }
    found = {}
    for attribute, name in names.items():
        try:
            if config.get(name):
                found[attribute] = parse_duration(config[name])
        except ValueError as error:
            problems.append(f"argocd-cm: {name}: {error}")
    return Polling(**found)


def data_of(secret: Obj) -> dict[str, str]:
    return {
        name: base64.b64decode(value).decode(errors="replace") for name, value in (secret.get("data") or {}).items()
    }


def _notes_on(secret: Obj) -> list[Note]:
    return list(notes_on_secret(secret["metadata"]["name"], labels_of(secret).get(SECRET_TYPE, ""), data_of(secret)))


def _webhook_secrets(secrets: Sequence[Obj]) -> dict[str, str]:
    """argocd-secret's keys, and as `secret:key` those of the Secrets that it may refer to."""
    found: dict[str, str] = {}
    for secret in secrets:
        name = secret["metadata"]["name"]
        if name == MAIN_SECRET:
            found |= data_of(secret)
        elif is_referable(secret):
            found |= {f"{name}:{key}": value for key, value in data_of(secret).items()}
    return found


def is_referable(secret: Obj) -> bool:
    return labels_of(secret).get("app.kubernetes.io/part-of") == "argocd"


def cluster_secrets_among(secrets: Iterable[Obj]) -> tuple[ClusterSecret, ...]:
    def read(secret: Obj) -> ClusterSecret:
        name, server, project = (data_of(secret).get(key, "") for key in ("name", "server", "project"))
        # kubectl's record of the Secret holds its credentials.
        annotations = {key: value for key, value in annotations_of(secret).items() if key != LAST_APPLIED}
        return ClusterSecret(name, server, project, labels_of(secret), annotations)

    return tuple(read(each) for each in secrets if labels_of(each).get(SECRET_TYPE) == "cluster")


def _clusters(secrets: Sequence[Obj], config: Mapping[str, str], problems: list[str]) -> dict[str, ClusterSpec]:
    clusters = {IN_CLUSTER_SERVER: ClusterSpec(IN_CLUSTER_SERVER, IN_CLUSTER_NAME)}
    read_from: dict[str, str] = {}
    for secret in secrets:
        if labels_of(secret).get(SECRET_TYPE) != "cluster":
            continue
        name, data = secret["metadata"]["name"], data_of(secret)
        if not (server := data.get("server", "").strip().rstrip("/")):
            problems.append(f"the cluster Secret {name} has no server")
            continue
        if server in read_from:
            problems.append(f"the cluster Secret {read_from[server]} is not used, since {name} is for the same server")
        read_from[server] = name
        unread = [
            *(f"config: {problem}" for problem in config_problems(data.get("config", ""))),
            *exact_bool_problems(data, "clusterResources"),
            *bool_problems(annotations_of(secret), SKIP_RECONCILE),
        ]
        warnings = [f"Secret {name}: {problem}" for problem in unread]
        problems += warnings
        clusters[server] = ClusterSpec(
            server,
            data.get("name", "").strip() or server,
            data.get("config", ""),
            ClusterScope(frozenset(comma_list(data.get("namespaces"))), data.get("clusterResources") == "true"),
            data.get("project", ""),
            skipped=skips_reconcile(secret),
            warnings=(*warnings, *(str(note) for note in _notes_on(secret) if note.is_unknown)),
        )
    if config.get("cluster.inClusterEnabled") == "false":
        del clusters[IN_CLUSTER_SERVER]
    return clusters


def _projects(
    objects: Iterable[Obj],
    config: Mapping[str, str],
    credentials: Credentials,
    clusters: Iterable[ClusterSpec],
    problems: list[str],
) -> dict[str, Project | str]:
    projects: dict[str, Project | str] = {"default": Project.stock_default()}
    for obj in objects:
        name = obj["metadata"]["name"]
        try:
            projects[name] = Project.parse(obj)
        except InvalidSpecError as error:
            projects[name] = str(error)
        except Exception as error:  # one project must not stop the others
            projects[name] = f"AppProject {name} cannot be read ({type(error).__name__})"
    sound = [project for project in projects.values() if isinstance(project, Project)]
    for project in sound:
        problems += project.warnings
        repositories = [access.url for access in credentials.repositories if access.project == project.name]
        own = [(spec.server, sorted(spec.scope.namespaces)) for spec in clusters if spec.project == project.name]
        try:
            inheriting = project.with_globals(config.get("globalProjects", ""), sound)
            projects[project.name] = inheriting.with_scoped(repositories, own)
        except InvalidSpecError as error:
            projects[project.name] = str(error)
    return projects
