"""The Node and a Pod's status, as a real kubelet would write them. All containers of a Pod share one state."""

import zlib
from dataclasses import dataclass
from ipaddress import IPv4Network
from typing import TypeAlias

from reconciler.model.objects import Obj, dig
from reconciler.model.times import format_time
from reconciler.sandbox.kubelet import NODE_NAME

_POD_RANGE = IPv4Network("198.18.0.0/15")  # reserved for test benches
_CAPACITY = {"cpu": "10000", "memory": "100Ti", "pods": "100000"}


@dataclass(frozen=True)
class Waiting:
    reason: str
    message: str = ""
    restarts: int = 0
    last_exit_code: int | None = None


@dataclass(frozen=True)
class Running:
    ready: bool


@dataclass(frozen=True)
class Exited:
    code: int


State: TypeAlias = Waiting | Running | Exited


def node_manifest(now: float) -> Obj:
    """It has no address, so that `kubectl logs` and `exec` fail at once and reach for nothing."""
    labels = {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "KubeletReady",
        "message": "simulated: it runs no containers",
        "lastHeartbeatTime": format_time(now),
        "lastTransitionTime": format_time(now),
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


def reports(live: Obj, status: Obj) -> bool:
    """Whether `live` says all that `status` does. Older API servers drop observedGeneration."""
    return all(live.get(field) == value for field, value in status.items() if field != "observedGeneration")


def status_for(pod: Obj, state: State, seconds: float) -> Obj:
    """Keeps the timestamps of what has not changed, so that the same state gives the same status."""
    now, spec, live = format_time(seconds), pod["spec"], pod["status"]
    address = str(_POD_RANGE[zlib.crc32(pod["metadata"]["uid"].encode()) % _POD_RANGE.num_addresses])
    status = {
        "observedGeneration": pod["metadata"].get("generation"),
        "phase": _phase(state, live.get("phase")),
        "conditions": _conditions(pod, state, now),
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": live.get("startTime", now),
        "containerStatuses": [_container(pod, container, state, now) for container in spec["containers"]],
    }
    if initial := spec.get("initContainers"):
        status["initContainerStatuses"] = [
            _container(pod, container, state if container.get("restartPolicy") == "Always" else Exited(0), now)
            for container in initial
        ]
    return status


def _phase(state: State, previous: str | None) -> str:
    match state:
        case Exited(code):
            return "Failed" if code else "Succeeded"
        case Waiting(restarts=0) if previous != "Running":
            return "Pending"
    return "Running"


def _conditions(pod: Obj, state: State, now: str) -> list[Obj]:
    conditions = {condition["type"]: condition for condition in pod["status"].get("conditions", ())}
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", ())]
    gated = any(dig(conditions, gate, "status") != "True" for gate in gates)
    unready = None
    if state != Running(ready=True):
        unready = "PodCompleted" if state == Exited(0) else "ContainersNotReady"
    why_false = {
        "PodScheduled": None,
        "Initialized": None,
        "ContainersReady": unready,
        "Ready": unready or ("ReadinessGatesNotReady" if gated else None),
    }
    for name, reason in why_false.items():
        wanted = {"status": "False", "reason": reason} if reason else {"status": "True"}
        if (dig(conditions, name, "status"), dig(conditions, name, "reason")) != (wanted["status"], reason):
            conditions[name] = {"type": name, "lastTransitionTime": now, **wanted}
    return list(conditions.values())


def _container(pod: Obj, container: Obj, state: State, now: str) -> Obj:
    known = (*pod["status"].get("containerStatuses", ()), *pod["status"].get("initContainerStatuses", ()))
    previous: Obj = next((entry for entry in known if entry["name"] == container["name"]), {})
    status = {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": state == Running(ready=True) or (state == Exited(0) and container not in pod["spec"]["containers"]),
        "started": isinstance(state, Running),
        "restartCount": previous.get("restartCount", 0),
        "lastState": previous.get("lastState", {}),
    }
    started = dig(previous, "state", "running", "startedAt") or now
    match state:
        case Running():
            status["state"] = {"running": {"startedAt": started}}
        case Exited(code):
            status["state"] = {"terminated": dig(previous, "state", "terminated") or _exit(code, started, now)}
        case Waiting(reason, message, restarts, last_exit_code):
            status["state"] = {"waiting": {"reason": reason} | ({"message": message} if message else {})}
            if last_exit_code is not None and restarts > status["restartCount"]:
                status |= {"restartCount": restarts, "lastState": {"terminated": _exit(last_exit_code, started, now)}}
    return status


def _exit(code: int, started: str, finished: str) -> Obj:
    return {"exitCode": code, "reason": "Error" if code else "Completed", "startedAt": started, "finishedAt": finished}
