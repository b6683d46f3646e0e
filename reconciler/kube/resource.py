"""One served version of one kind, and its URLs."""

from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import quote

from reconciler.kube.errors import KubeError
from reconciler.model.objects import GroupKind


@dataclass(frozen=True, slots=True)
class ApiResource:
    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool
    verbs: Collection[str] = frozenset()

    def __post_init__(self) -> None:
        object.__setattr__(self, "verbs", frozenset(self.verbs))

    @property
    def api_version(self) -> str:
        return join_api_version(self.group, self.version)

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(self.group, self.kind)

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """Without a name, the collection. A cluster-scoped kind ignores the namespace."""
        parts = [api_root(self.group, self.version)]
        if namespace and self.namespaced:
            parts += ["namespaces", _segment(namespace)]
        parts.append(self.plural)
        if name:
            parts.append(_segment(name))
        if subresource:
            parts.append(subresource)
        return "/".join(parts)


def join_api_version(group: str, version: str) -> str:
    return f"{group}/{version}" if group else version


def api_root(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


def is_path_segment(name: str) -> bool:
    """The rule that the name of an object of any kind must meet."""
    return name not in (".", "..") and "/" not in name and "%" not in name


def _segment(name: str) -> str:
    # The server decodes a path before it routes it, so even escaped, such a name would reach another object.
    if not is_path_segment(name):
        raise KubeError(f"{name!r} is not a valid name: it may not be '.' or '..', nor contain '/' or '%'")
    return quote(name, safe=":@")


NAMESPACES = ApiResource("", "v1", "Namespace", "namespaces", namespaced=False)
CONFIG_MAPS = ApiResource("", "v1", "ConfigMap", "configmaps", namespaced=True)
SECRETS = ApiResource("", "v1", "Secret", "secrets", namespaced=True)
CRDS = ApiResource("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", False)
APP_PROJECTS = ApiResource("argoproj.io", "v1alpha1", "AppProject", "appprojects", namespaced=True)
APPLICATION_SETS = ApiResource("argoproj.io", "v1alpha1", "ApplicationSet", "applicationsets", namespaced=True)
APPLICATIONS = ApiResource("argoproj.io", "v1alpha1", "Application", "applications", namespaced=True)
