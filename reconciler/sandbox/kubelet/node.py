"""The Node that every Pod is bound to."""

from reconciler.model.objects import Obj
from reconciler.sandbox.kubelet import NODE_NAME
from reconciler.sandbox.kubelet.status import timestamp

_CAPACITY = {"cpu": "10000", "memory": "100Ti", "pods": "100000"}


def node_manifest(now: float) -> Obj:
    """It has no address, so that `kubectl logs` and `exec` fail at once and reach for nothing."""
    labels = {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "KubeletReady",
        "message": "simulated: it runs no containers",
        "lastHeartbeatTime": timestamp(now),
        "lastTransitionTime": timestamp(now),
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": NODE_NAME, "labels": labels},
        "status": {
            "capacity": _CAPACITY,
            "allocatable": _CAPACITY,
            "conditions": [ready],
            "nodeInfo": {"kubeletVersion": "simulated", "operatingSystem": "linux", "architecture": "amd64"},
        },
    }
