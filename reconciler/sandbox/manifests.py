"""Builds the Kubernetes objects that the samples, the demo and the load test need."""

from reconciler.kube.resource import ApiResource
from reconciler.model.application import IN_CLUSTER_SERVER
from reconciler.model.objects import Obj

_RBAC = "rbac.authorization.k8s.io"
KINDS = {
    kind: ApiResource(group, version, kind, kind.lower() + "s", namespaced)
    for group, version, namespaced, kinds in (
        ("", "v1", True, ("ConfigMap", "Pod", "Secret", "Service", "ServiceAccount")),
        ("", "v1", False, ("Namespace",)),
        ("apps", "v1", True, ("Deployment",)),
        ("coordination.k8s.io", "v1", True, ("Lease",)),
        ("batch", "v1", True, ("Job",)),
        ("argoproj.io", "v1alpha1", True, ("Application", "ApplicationSet", "AppProject")),
        ("apiextensions.k8s.io", "v1", False, ("CustomResourceDefinition",)),
        (_RBAC, "v1", True, ("Role", "RoleBinding")),
        (_RBAC, "v1", False, ("ClusterRole", "ClusterRoleBinding")),
        ("flowcontrol.apiserver.k8s.io", "v1", False, ("FlowSchema",)),
    )
    for kind in kinds
}


def manifest(kind: str, name: str, **fields: object) -> Obj:
    return {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": {"name": name}, **fields}


def with_metadata(obj: Obj, field: str, entries: dict[str, str]) -> Obj:
    metadata = obj["metadata"]
    return obj | {"metadata": metadata | {field: metadata.get(field, {}) | entries}}


def binding(name: str, role_kind: str, role: str, *, account: str, namespace: str) -> Obj:
    """Gives a Role or a ClusterRole to a ServiceAccount."""
    subject = {"kind": "ServiceAccount", "name": account, "namespace": namespace}
    reference = {"apiGroup": _RBAC, "kind": role_kind, "name": role}
    return manifest(f"{role_kind}Binding", name, roleRef=reference, subjects=[subject])


def account_with_role(name: str, namespace: str, role_kind: str, rules: list[Obj]) -> list[Obj]:
    """To be applied in `namespace`."""
    grant = binding(name, role_kind, name, account=name, namespace=namespace)
    return [manifest("ServiceAccount", name), manifest(role_kind, name, rules=rules), grant]


def application(name: str, repo_url: str, path: str, namespace: str, *sync_options: str) -> Obj:
    """It follows the branch main, with auto-sync, pruning and self-heal."""
    options = {"syncOptions": list(sync_options)} if sync_options else {}
    spec = {
        "project": "default",
        "source": {"repoURL": repo_url, "path": path, "targetRevision": "main"},
        "destination": {"server": IN_CLUSTER_SERVER, "namespace": namespace},
        "syncPolicy": {"automated": {"prune": True, "selfHeal": True}, **options},
    }
    return manifest("Application", name, spec=spec)
