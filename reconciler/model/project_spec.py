"""The fields of an AppProject's spec, as types."""

from collections.abc import Iterator
from typing import Any

import msgspec

from reconciler.model.globs import matches
from reconciler.model.objects import ObjectKey
from reconciler.model.windows import SyncWindow


class Destination(msgspec.Struct, frozen=True):
    server: str = ""
    name: str = ""
    namespace: str = ""


class KindRule(msgspec.Struct, frozen=True):
    group: str = ""
    kind: str = ""

    def covers(self, key: ObjectKey) -> bool:
        return matches(self.group, key.group) and matches(self.kind, key.kind)


class NamedKindRule(KindRule, frozen=True):
    name: str = ""

    def covers(self, key: ObjectKey) -> bool:
        return super().covers(key) and matches(self.name or "*", key.name)


class ServiceAccountRule(msgspec.Struct, frozen=True, rename="camel"):
    server: str = ""
    namespace: str = ""
    default_service_account: str = ""


_NEVER_ORPHANS = (NamedKindRule("", "ServiceAccount", "default"), NamedKindRule("", "ConfigMap", "kube-root-ca.crt"))
_API_SERVICE = ObjectKey("", "Service", "default", "kubernetes")


class Orphans(msgspec.Struct, frozen=True):
    warn: bool = False
    ignore: tuple[NamedKindRule, ...] = ()

    def ignores(self, key: ObjectKey) -> bool:
        rules = (NamedKindRule(rule.group, rule.kind or "*", rule.name) for rule in (*_NEVER_ORPHANS, *self.ignore))
        return key == _API_SERVICE or any(rule.covers(key) for rule in rules)


class ProjectSpec(msgspec.Struct, frozen=True, rename="camel"):
    source_repos: tuple[str, ...] = ()
    source_namespaces: tuple[str, ...] = ()
    destinations: tuple[Destination, ...] = ()
    permit_only_project_scoped_clusters: bool = False
    destination_service_accounts: tuple[ServiceAccountRule, ...] = ()
    cluster_resource_whitelist: tuple[NamedKindRule, ...] = ()
    cluster_resource_blacklist: tuple[NamedKindRule, ...] = ()
    namespace_resource_whitelist: tuple[KindRule, ...] | None = None  # None permits all kinds, and () none
    namespace_resource_blacklist: tuple[KindRule, ...] = ()
    orphaned_resources: Orphans | None = None
    sync_windows: tuple[SyncWindow, ...] = ()
    # These two concern only Argo CD's API server.
    description: Any = None
    roles: Any = None


def unread_fields(written: Any, read: Any, path: str = "spec") -> Iterator[str]:
    """The paths, at any depth, of fields that ask for something and have no place in the types above."""
    if isinstance(read, msgspec.Struct):
        known = dict(zip(read.__struct_encode_fields__, msgspec.structs.astuple(read), strict=True))
        for name, value in written.items():
            if name in known:
                yield from unread_fields(value, known[name], f"{path}.{name}")
            elif value not in ([], {}):
                yield f"{path}.{name}"
    elif isinstance(read, tuple):
        for index, pair in enumerate(zip(written, read, strict=True)):
            yield from unread_fields(*pair, f"{path}[{index}]")
