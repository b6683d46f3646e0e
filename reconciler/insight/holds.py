"""Asks the prune guard about a sync that has not been requested."""

from collections.abc import Awaitable, Callable, Mapping, Set

import anyio

from queues.fanout import background_tasks
from reconciler.compare.desired import Desired
from reconciler.control.applications import Applications
from reconciler.control.baselines import BaselineKeeper
from reconciler.control.cascades import Cascades
from reconciler.control.live.cluster import Cluster
from reconciler.insight.site import Site
from reconciler.kube.client import KubeClient
from reconciler.model.application import Application
from reconciler.model.errors import LockstepError
from reconciler.model.objects import CRD, NAMESPACE, ObjectKey
from reconciler.sync.guard import Baseline, Case, Evidence, Held, judge

_PATIENCE = 10


async def foresee_hold(
    app: Application,
    case: Case,
    kept: Set[ObjectKey],
    site: Site,
    home: tuple[KubeClient, str],
    render_control: Callable[[Baseline], Awaitable[Desired]],
) -> tuple[tuple[str, ...], list[str]]:
    """The reasons for a hold, and notes. The guard's second render is taken to agree with the first."""
    baseline, control, notes = None, None, []
    try:
        if baseline := await BaselineKeeper(home[0]).load(app, kept):
            control = await render_control(baseline)
    except LockstepError as error:
        notes.append(f"The last accepted revision could not be rendered, so the guard may hold more: {error}")
    verdict = judge(case, Evidence(case.desired, baseline, control, await _cascades(app, case, site, *home)))
    return verdict.reasons if isinstance(verdict, Held) else (), notes


async def _cascades(
    app: Application, case: Case, site: Site, home: KubeClient, control_namespace: str
) -> Mapping[ObjectKey, str]:
    if not any(key.group_kind in (CRD, NAMESPACE) for key in case.deletions):
        return {}
    context = site.context
    async with background_tasks() as tasks:
        applications = Applications(home, control_namespace, tasks, lambda _: None)
        applications.include_namespaces(context.settings.app_namespaces)
        cluster = Cluster(context.cluster, site.client, context.settings.tracking, tasks, lambda _: None)
        with anyio.move_on_after(_PATIENCE):
            while (doubt := applications.doubt) and not doubt.lasting:
                await anyio.sleep(0.05)
        cascades = Cascades(applications, app.key, context, cluster)
        return await cascades.of(case.deletions, case.desired, set(case.deletions))
