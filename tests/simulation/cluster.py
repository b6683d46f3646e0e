"""The cluster's own controllers: Jobs with their Pods and TTL, ReplicaSets, and the garbage collector."""

from tests.simulation.server import FOREGROUND, Key, finalizers_of, is_terminating, uid_of

_GRACE = "kubelet/grace-period"  # a finalizer plays the part of a running Pod's grace period


def outcome_of(job):
    """ "Complete", "Failed", or "" while it runs."""
    return next((condition["type"] for condition in job.get("status", {}).get("conditions", ())), "")


def is_running(pod):
    return pod["status"]["phase"] == "Running"


class Cluster:
    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._server.observers.append(self._react)

    def _react(self, change):
        old, new = change.old, change.new
        if new and not old and change.key.kind == "Job":
            self._after(0.2, self._start_job, new)
        if new and change.key.kind == "ReplicaSet" and new["spec"] != (old or {}).get("spec"):
            self._after(0.5, self._observe_generation, new)
        if FOREGROUND in finalizers_of(new) and FOREGROUND not in finalizers_of(old):
            self._after(1, self._collect_in_foreground, new)
        if not new and change.key.kind == "Job":
            self._world.later(1, self._delete_pods, old)

    def _after(self, longest, act, obj):
        """Acts on the object as it is by then, if it is still there."""

        def run():
            if uid_of(current := self._server.objects.get(Key.of(obj))) == uid_of(obj):
                act(current)

        self._world.later(longest, run)

    def _start_job(self, job):
        if is_terminating(job):
            return
        name = job["metadata"]["name"]
        metadata = {
            "name": f"{name}-{uid_of(job)}",
            "namespace": job["metadata"]["namespace"],
            "labels": {"job-name": name},
            "ownerReferences": [{"kind": "Job", "name": name, "uid": uid_of(job), "controller": True}],
            "finalizers": [_GRACE],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": {"phase": "Running"}}
        self._server.create("jobs", pod)
        self._after(self._world.random.choice((0.05, 1, 4)), self._finish_job, job)

    def _finish_job(self, job):
        if is_terminating(job):
            return
        failed = self._world.strikes("failing hook")
        for pod in self._pods_of(job):
            status = {"phase": "Failed" if failed else "Succeeded"}
            self._server.update("kubelet", pod | {"status": status})
            self._server.drop_finalizer("kubelet", Key.of(pod), _GRACE)
        condition = {"type": "Failed" if failed else "Complete", "status": "True"}
        self._server.update("jobs", job | {"status": {"conditions": [condition]}})
        if "ttlSecondsAfterFinished" in job["spec"]:
            self._after(0.01, lambda done: self._server.delete("ttl", Key.of(done), foreground=True), job)

    def _pods_of(self, owner):
        pods = self._server.of_kind("Pod")
        return [pod for pod in pods if pod["metadata"]["ownerReferences"][0]["uid"] == uid_of(owner)]

    def _delete_pods(self, owner):
        for pod in self._pods_of(owner):
            self._server.delete("collector", Key.of(pod))
            self._world.later(6, self._server.drop_finalizer, "kubelet", Key.of(pod), _GRACE)

    def _collect_in_foreground(self, obj):
        self._delete_pods(obj)
        if self._pods_of(obj):
            self._after(3, self._collect_in_foreground, obj)
        else:
            self._server.drop_finalizer("collector", Key.of(obj), FOREGROUND)

    def _observe_generation(self, workload):
        status = {"observedGeneration": workload["metadata"]["generation"]}
        if self._world.strikes("failing workload"):
            status["conditions"] = [{"type": "ReplicaFailure", "status": "True"}]
        self._server.update("replicas", workload | {"status": status})
        self._after(2, self._become_available, workload)

    def _become_available(self, workload):
        if (observed := workload["status"]["observedGeneration"]) == workload["metadata"]["generation"]:
            status = {"observedGeneration": observed, "availableReplicas": 1}
            self._server.update("replicas", workload | {"status": status})
