"""What Git can hold."""

from dataclasses import dataclass

from tests.simulation.kinds import APPLICATION, CRD, PVC, WIDGET_CRD_SPEC, Key
from tests.simulation.objects import ARGO, NAMESPACE, RESOURCES_FINALIZER, option_annotations
from tests.simulation.server import with_metadata

REPOSITORY = "https://git.invalid/apps"
NEVER_READY = 13  # a ReplicaSet with this content


@dataclass(frozen=True)
class Item:
    """One manifest. Its name has no "-", so that a generated name can be traced back to it."""

    key: Key
    wave: int = 0
    content: int = 1
    options: tuple = ()
    phases: str = ""  # empty unless it is a hook
    policies: str = ""
    generated: bool = False
    ttl: bool = False
    storage_class: str = "slow"  # of a PVC, which cannot change it
    cascades: bool = True  # whether a child app has the resources finalizer

    @property
    def is_broken(self):
        return self.key.kind == "ReplicaSet" and self.content == NEVER_READY

    def manifest(self):
        said = {"sync-wave": str(self.wave), "hook": self.phases, "hook-delete-policy": self.policies}
        annotations = {ARGO + name: value for name, value in said.items() if value}
        obj = self.key.new(annotations=annotations | option_annotations(self.options))
        if self.generated:
            obj = with_metadata(obj, name=None, generateName=f"{self.key.name}-")
        if self.key.kind == APPLICATION:
            obj = with_metadata(obj, finalizers=[RESOURCES_FINALIZER] * self.cascades)
        return with_content(obj | self._spec(), self.content)

    def _spec(self):
        if self.key.kind == "Job":
            return {"spec": {"backoffLimit": 1} | ({"ttlSecondsAfterFinished": 0} if self.ttl else {})}
        if self.key.kind == APPLICATION:
            return {"spec": app_spec(self.key.name, {"automated": {"prune": True}, "retry": retry(1)})}
        if self.key.kind == PVC:
            return {"spec": {"storageClassName": self.storage_class}}
        return {"spec": WIDGET_CRD_SPEC} if self.key.kind == CRD else {}

    def __str__(self):
        notes = [*self.options, self.phases, self.policies, "generateName" * self.generated, "ttl=0" * self.ttl]
        notes += [self.storage_class * (self.key.kind == PVC), "no finalizer" * (not self.cascades)]
        return " ".join(filter(None, (f"{self.key} wave={self.wave} content={self.content}", *notes)))


def app_spec(folder, sync_policy):
    return {
        "source": {"repoURL": REPOSITORY, "path": folder},
        "destination": {"name": "in-cluster", "namespace": NAMESPACE},
        "syncPolicy": sync_policy,
    }


def retry(limit):
    return {"limit": limit, "backoff": {"duration": "1s"}}


def with_content(obj, content):
    if obj["kind"] == "Job":
        return obj
    if obj["kind"] == "ConfigMap":
        return obj | {"data": {"content": str(content)}}
    if obj["kind"] == "ReplicaSet":
        return obj | {"spec": {"replicas": 1, "minReadySeconds": content}}
    return with_metadata(obj, labels={"content": str(content)})


def content_of(obj):
    if obj["kind"] == "ReplicaSet":
        return obj["spec"]["minReadySeconds"]
    return int((obj.get("data") or obj["metadata"].get("labels", {})).get("content", 0))
