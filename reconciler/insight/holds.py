"""Holds as people see them: the one that an app has, and the one that a sync would make."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import anyio

from cache.store import Unknown
from queues.fanout import background_tasks
from reconciler.control.applications import Applications
from reconciler.control.baselines import BaselineKeeper
from reconciler.control.cascades import Locate
from reconciler.control.evidence import Collector, Renders, Synced, Verifier
from reconciler.control.other_apps import OtherApps
from reconciler.control.site import Site
from reconciler.deletion.authorize import Verdict, review
from reconciler.deletion.evidence import Evidence, Newest
from reconciler.deletion.hold import HeldSet, held_set_of
from reconciler.kube.client import KubeClient
from reconciler.model.application import Application
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey
from reconciler.sync import admission
from reconciler.sync.moves import prune_request
from reconciler.sync.snapshot import Snapshot

_LIST_TIMEOUT = 10


class Foreseen(NamedTuple):
    verdicts: Mapping[ObjectKey, Verdict]
    held: HeldSet
    notes: list[str]


async def foresee(
    app: Application,
    site: Site,
    synced: Synced,
    snapshot: Snapshot,
    prunes: Sequence[Live],
    kept: Set[ObjectKey],
    renders: Renders,
    home: tuple[KubeClient, str],
    locate: Locate,
) -> Foreseen:
    """A second render is taken to agree with the first, and other apps to render what their statuses list."""
    if not prunes:
        return Foreseen({}, HeldSet(), [])
    context, held, notes = site.context, held_set_of(app), []
    requests, keys = [prune_request(live, context.options) for live in prunes], [live.key for live in prunes]
    verifier = Verifier(site, renders, synced, lambda: BaselineKeeper(home[0]).load(app, kept | held.explained))
    verification, _ = await verifier.verify(keys, 1, again=False)

    async def newest() -> Newest:
        return Newest((), "", unavailable=False)

    async with background_tasks() as tasks:
        applications = Applications(*home, tasks, lambda _: None)
        applications.include_namespaces(context.settings.app_namespaces)
        with anyio.move_on_after(_LIST_TIMEOUT):
            while (doubt := applications.doubt) and not doubt.lasting:
                await anyio.sleep(0.02)
        other_apps = OtherApps(applications, home[1], None)
        findings = await Collector(app, site, other_apps, locate).collect(
            requests, synced.desired, verification, newest, ()
        )
        if isinstance(findings.others, Unknown):
            notes.append(f"Other apps may want these objects, but {findings.others.reason}")
            findings = replace(findings, others=())
        evidence = Evidence(
            instance=context.placement.instance,
            itself=context.itself,
            options=context.options,
            desired=synced.desired,
            listed={},
            scope=admission.forecast_scope(app, synced.desired, prunes, snapshot),
            app_exists=other_apps.exists,
            held=held.with_answer(None, held.by_uid),
            confirmed=False,
            overdue=True,
            findings=findings,
            fresh=False,
        )
        verdicts, held = review(requests, evidence, snapshot.now, None)
    uids = {live.uid for live in prunes}
    return Foreseen(
        {each.live.key: verdicts[each.id] for each in requests}, held.where(lambda each: each.uid in uids), notes
    )
