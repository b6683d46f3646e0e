"""The kinds that the model server has, and how an object is named."""

from typing import NamedTuple

APPLICATION, CRD, PVC = "Application", "CustomResourceDefinition", "PersistentVolumeClaim"
APPLICATION_SET = "ApplicationSet"
API_VERSIONS = {
    "ConfigMap": "v1",
    "Namespace": "v1",
    PVC: "v1",
    "Pod": "v1",
    "ReplicaSet": "apps/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "APIService": "apiregistration.k8s.io/v1",
    CRD: "apiextensions.k8s.io/v1",
    APPLICATION: "argoproj.io/v1alpha1",
    APPLICATION_SET: "argoproj.io/v1alpha1",
    "Widget": "simulation.example.com/v1",  # served only while its CRD exists
}
CLUSTER_SCOPED = frozenset({"Namespace", "APIService", CRD})


def group_of(kind):
    return API_VERSIONS[kind].rpartition("/")[0]


def version_of(kind):
    return API_VERSIONS[kind].rpartition("/")[2]


def plural_of(kind):
    return f"{kind.lower()}s"


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, obj):
        return cls(obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"])

    @classmethod
    def listed(cls, entry):
        """From an entry of `status.resources`, of a sync result or of a selection."""
        return cls(entry["kind"], entry.get("namespace", ""), entry["name"])

    @property
    def containers(self):
        """The Namespace and the CRD without which it cannot exist."""
        return [namespace_key(self.namespace)] * bool(self.namespace) + [WIDGET_CRD] * (self.kind == "Widget")

    def new(self, **metadata):
        metadata = {"name": self.name} | ({"namespace": self.namespace} if self.namespace else {}) | metadata
        return {"apiVersion": API_VERSIONS[self.kind], "kind": self.kind, "metadata": metadata}

    def __str__(self):
        return "/".join(filter(None, self))


def namespace_key(name):
    return Key("Namespace", "", name)


WIDGET_CRD = Key(CRD, "", f"widgets.{group_of('Widget')}")
WIDGET_CRD_SPEC = {
    "group": group_of("Widget"),
    "scope": "Namespaced",
    "names": {"kind": "Widget", "plural": "widgets"},
    "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}],
}
