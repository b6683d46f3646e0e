"""Runs each side's trials, and writes the results as they come."""

import shutil
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from reconciler.loadtest import report
from reconciler.loadtest.catalogue import SCENARIOS, WORKERS, Plan
from reconciler.loadtest.clusters import Cluster, fresh_sandbox
from reconciler.loadtest.errors import TimedOutError
from reconciler.loadtest.results import Ending, Outcome, Results, number
from reconciler.loadtest.scenarios import churn, faults, fleet, scale, sets, waves
from reconciler.loadtest.scenarios.render import render
from reconciler.loadtest.trial import RunConfig, Trial
from reconciler.model.errors import LockstepError

ON_A_CLUSTER: dict[str, Callable[[Trial, Outcome], Awaitable[None]]] = {
    "small-fleet": fleet.small_fleet,
    "config-waves": waves.twenty_waves,
    "hook-release": waves.hook_release,
    "hook-waves": waves.hook_waves,
    "first-sync": fleet.first_sync,
    "drift": fleet.drift,
    "pod-churn": churn.pod_churn,
    "rollout": fleet.rollout,
    "kustomize": fleet.kustomize,
    "heavy-app": scale.heavy_app,
    "application-set": sets.application_set,
    **dict.fromkeys(WORKERS, scale.workers),
    "push": fleet.push,
    "monorepo": fleet.monorepo,
    "idle": fleet.idle,
    "restart": fleet.restart,
    "memory": fleet.memory,
    "directory": fleet.directory,
    "many-apps-tenth": partial(scale.many_apps, divisor=10),
    "many-apps": scale.many_apps,
    "big-app-tenth": partial(scale.big_app, divisor=10),
    "big-app": scale.big_app,
    "stale-hook": faults.stale_hook,
    "stuck-deletion": faults.stuck_deletion,
    "stalled-wave": faults.stalled_wave,
    "mass-prune": faults.mass_prune,
    "old-pods": faults.old_pods,
}
_HEADLINES = {scenario.name: scenario.headline or "wrong" for scenario in SCENARIOS}


class Run:
    def __init__(self, config: RunConfig, out: Path | None) -> None:
        self.results = Results()
        self.machine = report.describe_machine(config.binaries, config.peer)
        self._config = config
        self._out = out
        self._began = time.monotonic()
        self._position = ""

    async def execute(self, plans: Sequence[Plan], shared: Cluster | None) -> None:
        """Without a `shared` cluster, each trial gets a fresh sandbox."""
        for index, plan in enumerate(plans, 1):
            self._position = f"{index}/{len(plans)} {plan.side}"
            self._say(f"setting up {plan.setup}, repeat {plan.repeat}")
            waiting = [Outcome(name, plan.side, plan.repeat) for name in plan.scenarios]
            try:
                if plan.setup == "render":
                    await self._attempt(waiting.pop(), partial(render, self._config))
                else:
                    await self._run_trial(plan, shared, waiting)
            except LockstepError as error:
                self._say(f"failed: {error}")
                for outcome in waiting:
                    outcome.ending = Ending.FAILED
                    outcome.notes.append(f"the set-up failed: {error}")
                    self._record(outcome)

    async def _run_trial(self, plan: Plan, shared: Cluster | None, waiting: list[Outcome]) -> None:
        place = nullcontext(shared) if shared else fresh_sandbox(self._config.binaries, self._config.crd_files)
        async with place as cluster, Trial(plan, cluster, self._config, self._say) as trial:
            version = await trial.api.client.json("GET", "/version")
            self.machine["cluster"] = f"{cluster.description}, Kubernetes {version['gitVersion']}"
            while waiting:
                outcome = waiting.pop(0)
                await self._attempt(outcome, partial(ON_A_CLUSTER[outcome.scenario], trial))
                if outcome.ending is not Ending.FINISHED or outcome.figures.get("wrong"):
                    self._keep_logs(trial, plan)

    async def _attempt(self, outcome: Outcome, scenario: Callable[[Outcome], Awaitable[None]]) -> None:
        self._say(outcome.scenario)
        try:
            await scenario(outcome)
        except LockstepError as error:
            outcome.ending = Ending.TIMED_OUT if isinstance(error, TimedOutError) else Ending.FAILED
            done = f" ({len(outcome.samples_ms)} samples were taken)" if outcome.samples_ms else ""
            outcome.notes.append(f"{error}{done}")
            self._say(f"{outcome.scenario} {outcome.ending}: {error}")
        else:
            headline = _HEADLINES[outcome.scenario]
            self._say(f"{outcome.scenario}: {headline} {number(outcome.figures[headline])}")
        self._record(outcome)

    def _record(self, outcome: Outcome) -> None:
        self.results.outcomes.append(outcome)
        if self._out:
            report.write(self._out, self.results, self.machine)

    def _keep_logs(self, trial: Trial, plan: Plan) -> None:
        if self._out and trial.controller:
            folder = self._out / "logs" / f"{plan.setup}-{plan.side}-{plan.repeat}"
            folder.mkdir(parents=True, exist_ok=True)
            for component in trial.controller.components:
                shutil.copy(component.log, folder)

    def _say(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        print(f"{minutes:3}:{seconds:02} [{self._position}] {text}", file=sys.stderr, flush=True)
