"""Tells the shop's rollout from the events of its Pods. They come from one watch, so their order is the true one."""

from collections.abc import Iterable

from reconciler.model.conditions import some_of
from reconciler.model.objects import Obj, dig
from reconciler.sandbox.errors import SandboxError

_HOOKS = {"migrate": "PreSync", "smoke-test": "PostSync"}


class Rollout:
    def __init__(self, pods_before: Iterable[Obj]) -> None:
        pods = list(pods_before)
        self.old = {pod["metadata"]["name"] for pod in pods if _label(pod, "app") == "web"}
        self.finished = False
        self._told = {pod["metadata"]["name"] for pod in pods}

    def tell(self, event_type: str, pod: Obj) -> str:
        """The news in this event, if any. Raises if PostSync began too early."""
        name, job = pod["metadata"]["name"], _label(pod, "job-name")
        if event_type == "DELETED" and name in self.old:
            self.old.remove(name)
            return f"Old Pod {name} is gone"
        if name in self._told:
            return ""
        phase = _HOOKS.get(job)
        if phase == "PostSync" and self.old:
            raise SandboxError(f"the PostSync Job started while old Pods still ran: {some_of(sorted(self.old))}")
        if dig(pod, "status", "phase") != ("Succeeded" if phase else "Running"):
            return ""
        self._told.add(name)
        self.finished = phase == "PostSync"
        return f"{phase} Job {job} succeeded" if phase else f"New Pod {name} is running"


def _label(pod: Obj, name: str) -> str:
    return dig(pod, "metadata", "labels", name) or ""
