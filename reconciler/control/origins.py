"""Finds the file and line of objects whose kind the cluster does not serve, for the condition that names them."""

from collections.abc import Mapping, Set

from reconciler.compare.desired import Desired
from reconciler.control.jobs import Job
from reconciler.control.runtime import Runtime
from reconciler.model.objects import ObjectKey

_MOST = 20


def origins_of(runtime: Runtime, desired: Desired, unserved: Set[tuple[str, str]]) -> Mapping[ObjectKey, str]:
    """What is known so far. Never waits: the app is woken when there is more."""
    request, render = runtime.target.request, runtime.target.render
    if not unserved or request is None or render is None:
        runtime.origins = None
        return {}
    lost = [each for each in desired.manifests.values() if (each.api_version, each.key.kind) in unserved][:_MOST]

    async def locate() -> dict[ObjectKey, str]:
        find = runtime.shared.renderer.locate
        return {m.key: await find(request, render.revisions, m.api_version, m.key.kind, m.key.name) for m in lost}

    subject = render.revisions, lost
    if runtime.origins is None or runtime.origins[0] != subject:
        runtime.origins = subject, Job(runtime.shared.tasks, locate, runtime.wake)
    found = runtime.origins[1].outcome
    return found if isinstance(found, dict) else {}
