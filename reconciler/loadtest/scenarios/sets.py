"""An ApplicationSet with an app for each of many folders."""

import time
from functools import partial

from queues.tasks import for_each
from reconciler.loadtest.results import Outcome
from reconciler.loadtest.trial import Trial
from reconciler.loadtest.watches import compared, exists
from reconciler.loadtest.workloads import App, config_map
from reconciler.model.application_set import SET_REFRESH
from reconciler.model.objects import annotations_of
from reconciler.sandbox.manifests import KINDS, manifest

_NAME = "fleet"


async def application_set(trial: Trial, outcome: Outcome) -> None:
    """From the set's creation until all of its apps exist. They are compared meanwhile, and not synced."""
    namespace = await trial.namespaces.make("apps")
    names = [trial.name(f"app-{index:05}") for index in range(outcome.size("apps", trial.sizes.apps, 1000))]
    apps = [App(name, namespace, [config_map(name)], automated=False) for name in names]
    await trial.commit(*apps)
    # The function makes every name go through Helm.
    template = trial.application(App("{{ .path.basename | normalize }}", namespace, [], automated=False))
    generator = {"git": {"repoURL": trial.repo.url, "revision": "main", "directories": [{"path": "*"}]}}
    spec = {
        "goTemplate": True,
        "generators": [generator],
        "template": {part: template[part] for part in ("metadata", "spec")},
    }
    async with trial.meter.measuring(outcome):
        began = time.monotonic()
        if trial.controller:
            await trial.api.create(manifest("ApplicationSet", _NAME, spec=spec), trial.home)
        else:
            await for_each(apps, trial.create)
        outcome.figures["seconds"] = await trial.until_apps(apps, exists, "created", lengthy=True) - began
    if trial.controller:
        await trial.until_apps(apps, compared, "compared", lengthy=True)
        await _generate_again(trial, outcome)


async def _generate_again(trial: Trial, outcome: Outcome) -> None:
    again, path = (
        Outcome(outcome.scenario, outcome.side, outcome.repeat),
        KINDS["ApplicationSet"].path(trial.home, _NAME),
    )
    read = partial(trial.api.client.json, "GET", path)

    async def has(holds: str) -> bool:
        appset = await read()
        states = {each.get("status") for each in appset.get("status", {}).get("resources", ())}
        return states == {holds} and SET_REFRESH not in annotations_of(appset)

    await trial.poll(partial(has, "OutOfSync"), "the set's status is behind")
    async with trial.meter.measuring(again):
        began = time.monotonic()
        await trial.api.patch("ApplicationSet", trial.home, _NAME, {"metadata": {"annotations": {SET_REFRESH: "true"}}})
        await trial.poll(partial(has, "OutOfSync"), "the set has not been generated again")
        outcome.figures["unchanged_seconds"] = time.monotonic() - began
    if again.requests:
        writes = (f"{verb} applications" for verb in ("create", "update", "patch", "delete"))
        outcome.figures["unchanged_writes"] = sum(
            again.requests.get(each, 0) for each in (*writes, "update applicationsets")
        )
