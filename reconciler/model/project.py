"""An AppProject, and what it refuses. Each `refuse_` method returns the reason, or None if the thing is permitted."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, Self

import msgspec

from reconciler.model.decoding import load_yaml, match_fields
from reconciler.model.errors import InvalidSpecError
from reconciler.model.globs import is_malformed, matches
from reconciler.model.objects import Obj, ObjectKey, dig, labels_of, without_nulls
from reconciler.model.pods import Selector, SelectorSpec
from reconciler.model.project_spec import Destination, KindRule, NamedKindRule, Orphans, ProjectSpec, unread_fields
from reconciler.model.repo_urls import normalize, redacted, repo_permitted
from reconciler.model.windows import WindowBlock, block_by

_INHERITED = (
    "source_repos",
    "destinations",
    "destination_service_accounts",
    "cluster_resource_whitelist",
    "cluster_resource_blacklist",
    "namespace_resource_whitelist",
    "namespace_resource_blacklist",
    "sync_windows",
)
# An entry of these that matched nothing would lift a ban, or let a later entry choose the account.
_RESTRICTING = ("clusterResourceBlacklist", "namespaceResourceBlacklist", "syncWindows", "destinationServiceAccounts")
_NOT_PATTERNS = ("description", "roles", "defaultServiceAccount")
_ACCOUNT = re.compile(r"(?:([a-z0-9-]+):)?([a-z0-9.-]+)")


@dataclass(frozen=True)
class Project:
    name: str
    spec: ProjectSpec
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    unenforceable: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @classmethod
    def parse(cls, obj: Obj) -> Self:
        name, written = dig(obj, "metadata", "name") or "", without_nulls(obj.get("spec") or {})
        try:
            spec = msgspec.convert(written, ProjectSpec)
        except msgspec.ValidationError as error:
            raise InvalidSpecError(f"AppProject {name} is malformed: {str(error).replace('`$', '`spec')}") from None
        warnings = []
        for setting, pattern in _malformed_patterns(msgspec.to_builtins(spec)):
            problem = f"{redacted(pattern.lstrip(' !'))!r} in spec.{setting} is not a valid pattern"
            if setting in _RESTRICTING or pattern.lstrip().startswith("!"):
                raise InvalidSpecError(f"AppProject {name} is malformed: {problem}")
            warnings.append(f"AppProject {name}: {problem}, so it matches nothing")
        return cls(name, spec, labels_of(obj), tuple(unread_fields(written, spec)), tuple(warnings))

    @classmethod
    def stock_default(cls) -> Self:
        everything = ProjectSpec(
            source_repos=("*",),
            destinations=(Destination(server="*", namespace="*"),),
            cluster_resource_whitelist=(NamedKindRule("*", "*"),),
        )
        return cls("default", everything)

    def with_globals(self, global_projects_setting: str, all_projects: "Iterable[Project]") -> Self:
        """Adds the lists of the global projects that select this one. One that is missing may have held a ban."""
        wanted = [
            name
            for name, selector in _global_projects(global_projects_setting)[0]
            if name != self.name and selector.matches(self.labels)
        ]
        by_name = {project.name: project for project in all_projects} if wanted else {}
        merged = self
        for name in wanted:
            if name not in by_name:
                raise InvalidSpecError(f"project {self.name} inherits from {name}, which is missing or malformed")
            inherited = (f"{path} of global project {name}" for path in by_name[name].unenforceable)
            merged = replace(merged._plus(by_name[name].spec), unenforceable=(*merged.unenforceable, *inherited))
        return merged

    def with_scoped(self, repo_urls: Iterable[str], clusters: Iterable[tuple[str, Sequence[str]]]) -> Self:
        """Permits the repositories, and the clusters (server, namespaces), whose Secrets name this project."""
        places = (Destination(server, "", each) for server, namespaces in clusters for each in namespaces or ["*"])
        return self._plus(ProjectSpec(source_repos=tuple(repo_urls), destinations=tuple(places)))

    def _plus(self, other: ProjectSpec) -> Self:
        added = {name: more for name in _INHERITED if (more := getattr(other, name))}
        joined = {name: (getattr(self.spec, name) or ()) + more for name, more in added.items()}
        return replace(self, spec=msgspec.structs.replace(self.spec, **joined))

    @property
    def source_repos(self) -> tuple[str, ...]:
        return self.spec.source_repos

    @property
    def orphans(self) -> Orphans | None:
        return self.spec.orphaned_resources

    def refuse_source(self, repo_url: str) -> str | None:
        if repo_permitted(repo_url, self.source_repos):
            return None
        return self._refusal(f"repository {redacted(repo_url)}", "sourceRepos")

    def refuse_destination(self, server: str, name: str, namespace: str, cluster_project: str = "") -> str | None:
        what = f"namespace '{namespace}' of cluster {redacted(server) or name}"
        if not self._reaches(server, name, namespace):
            return self._refusal(what, "destinations")
        if self.spec.permit_only_project_scoped_clusters and cluster_project != self.name:
            return self._refusal(what, "permitOnlyProjectScopedClusters")
        return None

    def refuse_object(self, key: ObjectKey, *, namespaced: bool, server: str, name: str) -> str | None:
        """`server` and `name` are the cluster's."""
        spec, scope = self.spec, "namespace" if namespaced else "cluster"
        permitted = spec.namespace_resource_whitelist if namespaced else spec.cluster_resource_whitelist
        if permitted is not None and not _listed(permitted, key):
            return self._refusal(str(key), f"{scope}ResourceWhitelist")
        if _listed(spec.namespace_resource_blacklist if namespaced else spec.cluster_resource_blacklist, key):
            return self._refusal(str(key), f"{scope}ResourceBlacklist")
        if namespaced and not self._reaches(server, name, key.namespace):
            return self._refusal(str(key), "destinations")
        return None

    def refuse_app_namespace(self, app_namespace: str, control_namespace: str) -> str | None:
        if app_namespace in ("", control_namespace) or namespace_listed(self.spec.source_namespaces, app_namespace):
            return None
        return self._refusal(f"an Application in namespace {app_namespace}", "sourceNamespaces")

    def refuse_unenforceable(self) -> str | None:
        if not self.unenforceable:
            return None
        return f"project {self.name} sets {', '.join(self.unenforceable)}, which Lockstep cannot enforce"

    def service_account(self, server: str, namespace: str, app_namespace: str = "") -> str | None:
        """The user to impersonate. With no destination namespace, the account is in the Application's own."""
        for rule in self.spec.destination_service_accounts:
            if matches(rule.server, server) and matches(rule.namespace, namespace):
                account = _ACCOUNT.fullmatch(rule.default_service_account)
                if not account or not (home := account[1] or namespace or app_namespace):
                    written = rule.default_service_account
                    raise InvalidSpecError(f"project {self.name}: {written!r} does not name a service account")
                return f"system:serviceaccount:{home}:{account[2]}"
        return None

    def window_block(
        self,
        app_name: str,
        namespace: str,
        server: str,
        cluster_name: str,
        *,
        manual: bool,
        now: float,
        started_at: float | None = None,
    ) -> WindowBlock | None:
        windows = [each for each in self.spec.sync_windows if each.covers(app_name, namespace, server, cluster_name)]
        return block_by(windows, manual=manual, now=now, started_at=started_at)

    def _reaches(self, server: str, name: str, namespace: str) -> bool:
        return _permits(self.spec.destinations, server, name, namespace)

    def _refusal(self, what: str, setting: str) -> str:
        return f"{what} is not permitted in project {self.name} (see its {setting})"


def _malformed_patterns(value: Any, setting: str = "") -> Iterator[tuple[str, str]]:
    """Each with the field of the spec that it is under."""
    if isinstance(value, dict):
        for name in (name for name in value if name not in _NOT_PATTERNS):
            yield from _malformed_patterns(value[name], setting or name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _malformed_patterns(item, setting)
    elif isinstance(value, str):
        check = is_malformed_namespace_pattern if setting == "sourceNamespaces" else is_malformed
        if check(normalize(value) if setting == "sourceRepos" else value):
            yield setting, value


def _listed(rules: Iterable[KindRule], key: ObjectKey) -> bool:
    return any(rule.covers(key) for rule in rules)


def _fits(pattern: str, value: str) -> bool:
    return matches(pattern.removeprefix("!"), value) != pattern.startswith("!")


@lru_cache(maxsize=1024)  # asked for each object in each pass
def _permits(rules: tuple[Destination, ...], server: str, name: str, namespace: str) -> bool:
    votes = {_vote(rule, server, name, namespace) for rule in rules}
    return True in votes and False not in votes


def _vote(rule: Destination, server: str, name: str, namespace: str) -> bool | None:
    """True permits, False bans whatever other rules say, and None abstains. `!x` permits all but x."""
    by_server, by_name = bool(server) and _fits(rule.server, server), bool(name) and _fits(rule.name, name)
    in_namespace = _fits(rule.namespace, namespace)
    if in_namespace and (by_server or by_name):
        return True
    bans = (
        rule.name.startswith("!") and not by_name,
        rule.server.startswith("!") and in_namespace,
        rule.namespace.startswith("!") and (by_server or by_name),
    )
    return False if any(bans) else None


def namespace_listed(patterns: Iterable[str], namespace: str) -> bool:
    """Each pattern is a glob, or a regular expression between slashes. A malformed one matches nothing."""
    return any(fits(namespace) for fits in map(_namespace_matcher, patterns) if fits)


def is_malformed_namespace_pattern(pattern: str) -> bool:
    return _namespace_matcher(pattern) is None


def _namespace_matcher(pattern: str) -> Callable[[str], object] | None:
    if len(pattern) < 2 or not pattern[0] == pattern[-1] == "/":
        return None if is_malformed(pattern) else partial(matches, pattern)
    try:
        return re.compile(pattern[1:-1]).search
    except (re.error, ValueError, OverflowError, RecursionError):
        return None


class _GlobalProject(msgspec.Struct, rename="camel"):
    project_name: str
    label_selector: SelectorSpec | None = None


def global_projects_problems(setting: str) -> list[str]:
    try:
        return [f"argocd-cm: globalProjects: {problem}" for problem in _global_projects(setting)[1]]
    except InvalidSpecError as error:
        return [str(error)]


@lru_cache(maxsize=4)
def _global_projects(setting: str) -> tuple[tuple[tuple[str, Selector], ...], tuple[str, ...]]:
    """Each one's name and selector, and the problems with their fields."""
    try:
        written, problems = match_fields(load_yaml(setting) or [], list[_GlobalProject])
        # Without a part of its selector, a project would be inherited too widely.
        if in_selectors := [problem for problem in problems if problem.startswith("labelSelector.")]:
            raise InvalidSpecError(in_selectors[0])
        entries = msgspec.convert(written, list[_GlobalProject])
        selectors = (Selector.from_spec(msgspec.to_builtins(entry.label_selector)) for entry in entries)
        return tuple(zip((entry.project_name for entry in entries), selectors, strict=True)), tuple(problems)
    except (ValueError, InvalidSpecError) as error:
        raise InvalidSpecError(f"argocd-cm: globalProjects is malformed: {error}") from None
