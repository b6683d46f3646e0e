"""The cluster's own controllers for workloads and volumes: Jobs with their Pods and TTL, ReplicaSets and PVCs."""

from tests.simulation.kinds import PVC, Key
from tests.simulation.manifests import NEVER_READY, content_of
from tests.simulation.server import PVC_PROTECTION, is_terminating, owners_of, reference_to, uid_of

_GRACE = "kubelet/grace-period"  # a finalizer plays the part of a running Pod's grace period
TTL = "ttl"


def outcome_of(job):
    """ "Complete", "Failed", or "" while it runs."""
    return next((condition["type"] for condition in job.get("status", {}).get("conditions", ())), "")


def is_running(pod):
    return pod["status"]["phase"] == "Running"


class Controller:
    """Reacts to each change on the server, after a random time."""

    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._server.observers.append(self._react)

    def _after(self, longest, act, obj):
        """Acts on the object as it is by then, if it is still there."""

        def run():
            if uid_of(current := self._server.objects.get(Key.of(obj))) == uid_of(obj):
                act(current)

        self._world.later(longest, run)


class Workloads(Controller):
    def _react(self, change):
        old, new, kind = change.old, change.new, change.key.kind
        if not new:
            return
        if kind == "Job" and not old:
            self._after(0.2, self._start_job, new)
        elif kind == "ReplicaSet" and new["spec"] != (old or {}).get("spec"):
            self._after(0.5, self._observe_generation, new)
        elif kind == PVC and not old:
            self._after(0.5, self._bind, new)
        elif kind == PVC and change.is_deletion:
            self._world.later(1, self._server.drop_finalizer, "volumes", change.key, PVC_PROTECTION)
        elif kind == "Pod" and change.is_deletion:
            self._world.later(6, self._server.drop_finalizer, "kubelet", change.key, _GRACE)

    def _start_job(self, job):
        _, namespace, name = Key.of(job)
        key = Key("Pod", namespace, f"{name}-{uid_of(job)}")
        if is_terminating(job) or not self._server.has_room_for(key):
            return
        owner = reference_to(job) | {"controller": True}
        pod = key.new(labels={"job-name": name}, ownerReferences=[owner], finalizers=[_GRACE])
        self._server.create("jobs", pod | {"status": {"phase": "Running"}})
        self._after(self._world.random.choice((0.05, 1, 4)), self._finish_job, job)

    def _finish_job(self, job):
        if is_terminating(job):
            return
        failed = self._world.strikes("failing hook")
        for pod in self._server.of_kind("Pod"):
            if any(owner["uid"] == uid_of(job) for owner in owners_of(pod)):
                self._server.update("kubelet", pod | {"status": {"phase": "Failed" if failed else "Succeeded"}})
                self._server.drop_finalizer("kubelet", Key.of(pod), _GRACE)
        condition = {"type": "Failed" if failed else "Complete", "status": "True"}
        self._server.update("jobs", job | {"status": {"conditions": [condition]}})
        if "ttlSecondsAfterFinished" in job["spec"]:
            self._after(0.01, lambda done: self._server.delete(TTL, Key.of(done), propagation="Foreground"), job)

    def _observe_generation(self, workload):
        status = {"observedGeneration": workload["metadata"]["generation"]}
        if self._world.strikes("failing workload"):
            status["conditions"] = [{"type": "ReplicaFailure", "status": "True"}]
        self._server.update("replicas", workload | {"status": status})
        self._after(2, self._become_available, workload)

    def _become_available(self, workload):
        if (observed := workload["status"]["observedGeneration"]) == workload["metadata"]["generation"]:
            status = {"observedGeneration": observed, "availableReplicas": int(content_of(workload) != NEVER_READY)}
            self._server.update("replicas", workload | {"status": status})

    def _bind(self, claim):
        self._server.update("volumes", claim | {"status": {"phase": "Bound"}})
