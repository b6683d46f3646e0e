"""What a Pod's status says, in words. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from reconciler.explain.advice import logs_of
from reconciler.health.fields import condition, explanation
from reconciler.model.objects import Obj, dig, mappings, number, text

_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class Cause(NamedTuple):
    text: str
    remedy: str = ""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _containers(pod: Obj) -> list[Obj]:
    return mappings(pod, "status", "initContainerStatuses") + mappings(pod, "status", "containerStatuses")


def pod_info(pod: Obj) -> str:
    """Such as "CrashLoopBackOff, 0/1 ready, 3 restarts"."""
    phase = text(pod, "status", "reason") or text(pod, "status", "phase")
    reasons = (text(each, "state", "waiting", "reason") for each in _containers(pod))
    parts = ["Terminating" if text(pod, "metadata", "deletionTimestamp") else next(filter(None, reasons), phase)]
    if phase in ("Pending", "Running"):
        ready = sum(bool(each.get("ready")) for each in mappings(pod, "status", "containerStatuses"))
        parts.append(f"{ready}/{len(mappings(pod, 'spec', 'containers'))} ready")
    if restarts := sum(number(each, "restartCount") for each in _containers(pod)):
        parts.append(counted(restarts, "restart"))
    return ", ".join(filter(None, parts))


def pod_causes(pod: Obj) -> Iterator[Cause]:
    """Why it is neither ready nor done. Each text follows the Pod's name."""
    where = f"-n {text(pod, 'metadata', 'namespace')} {text(pod, 'metadata', 'name')}"
    if text(pod, "status", "phase") == "Succeeded":
        return
    if unscheduled := condition(pod, "PodScheduled", "False"):
        remedy = "Make room on a node, or change the Pod's requests, affinity or tolerations."
        yield Cause(f"cannot be scheduled: {explanation(unscheduled)}", remedy)
    elif text(pod, "status", "reason"):
        yield Cause(f"is {text(pod, 'status', 'reason')}: {text(pod, 'status', 'message')}".rstrip(": "))
    elif not _containers(pod):
        yield Cause("has not started", f"Look at `kubectl describe pod {where}`.")
    for container in _containers(pod):
        if cause := _container_cause(container, pod, where):
            yield Cause(f"has container {text(container, 'name')}, which {cause.text}", cause.remedy)


def _container_cause(container: Obj, pod: Obj, where: str) -> Cause | None:
    def logs(*flags: str) -> str:
        return logs_of(text(pod, "metadata", "name"), " ".join(("-c", text(container, "name"), *flags)))

    waiting, ended = dig(container, "state", "waiting"), dig(container, "state", "terminated")
    reason, crashed = text(waiting, "reason"), dig(container, "lastState", "terminated")
    if ended is not None:
        return Cause(_ending(ended), _after_crash(ended, logs())) if number(ended, "exitCode") else None
    if reason in _IMAGE_REASONS:
        said = f"cannot pull the image {text(container, 'image')} ({_with_message(waiting)})"
        return Cause(said, "Check the image's name and tag, and the Pod's pull secrets.")
    if crashed is not None and not container.get("ready"):
        restarts = counted(number(container, "restartCount"), "restart")
        said = f"keeps crashing ({', '.join(filter(None, (reason, restarts)))}): it last {_ending(crashed)}"
        return Cause(said, _after_crash(crashed, logs("--previous")))
    if waiting is not None:
        return Cause(f"has not started ({_with_message(waiting)})", f"Look at `kubectl describe pod {where}`.")
    if text(pod, "spec", "restartPolicy") != "Always":
        return Cause(
            f"has been running since {text(container, 'state', 'running', 'startedAt')}", f"Follow {logs('-f')}."
        )
    if not container.get("ready"):
        return Cause("runs but is not ready", f"Check its readiness probe, and read {logs()}.")
    return None


def _with_message(state: Obj) -> str:
    return ": ".join(filter(None, (text(state, "reason"), text(state, "message").strip())))


def _ending(state: Obj) -> str:
    said = _with_message(state)
    return f"exited with code {number(state, 'exitCode')}" + (f" ({said})" if said and said != "Error" else "")


def _after_crash(state: Obj, logs: str) -> str:
    if text(state, "reason") == "OOMKilled":
        return "Raise the container's memory limit, or make it use less."
    return f"Read {logs}."
