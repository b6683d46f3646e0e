"""What a wave waits for, beyond what the end-to-end tests show."""

from dataclasses import replace

import pytest

from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import key_of
from reconciler.sync.actions import Accepted, absorb
from reconciler.sync.progress import Progress
from reconciler.sync.snapshot import Difference
from reconciler.sync.step import step
from tests.support.given import NOW, live, obj, plan, snapshot

CRD, POST = obj("widgets.x.io", "CustomResourceDefinition"), obj("post", "Job", hook="PostSync")


def with_pods(name, kind="Deployment", **annotations):
    return obj(name, kind, **annotations) | {"spec": {"template": {"spec": {"containers": [{"image": "web:1"}]}}}}


class Sync:
    """Steps a sync, in a cluster where each object comes up as `states` says, or else Healthy."""

    def __init__(self, *objects, **states):
        self.objects, self.states, self.present = objects, states, set()
        self.plan, self.progress, self.now = plan(*objects), Progress("attempt1", NOW, admitted=True), NOW

    def run(self, drifted=(), difference=Difference.OTHER):
        """The names of what it applies, until it waits, ends or starts a hook."""
        applied, drift = [], {key_of(each): difference for each in drifted}
        while "post" not in applied:
            present = [self._live(each) for each in self.objects if key_of(each) in self.present]
            seen = snapshot(*present, absent=self.objects, now=self.now, drifted=drift)
            self.decision = step(self.plan, self.progress, seen)
            outcomes = [(action, Accepted("created")) for action in self.decision.actions]
            self.progress, drift = absorb(self.decision.progress, outcomes, self.now), {}
            if not outcomes:
                break
            self.present |= {action.key for action in self.decision.actions}
            applied += [action.key.name for action in self.decision.actions]
        return applied

    def _live(self, manifest):
        state = self.states.get(manifest["metadata"]["name"], "Healthy")
        flags = {"unreported": state == "Silent", "completed": state == "Completed", "autoscaled": state == "Scaled"}
        status = {"Silent": "Progressing", "Completed": "Healthy", "Scaled": "Progressing"}.get(state, state)
        return live(manifest, health=Health(HealthStatus(status)), **flags)


def test_a_silent_resource_is_waited_for_if_an_earlier_wave_may_have_brought_its_operator():
    sync = Sync(
        CRD, with_pods("operator"), obj("db", "Widget", sync_wave=1), with_pods("web", sync_wave=2), db="Silent"
    )
    assert sync.run() == ["widgets.x.io", "operator", "db"]
    sync.now += 100
    assert sync.run() == []


def test_a_silent_resource_lets_a_later_operator_come_and_is_awaited_after_it():
    sync = Sync(CRD, obj("db", "Widget"), with_pods("operator", sync_wave=1), POST, db="Silent")
    assert sync.run() == ["widgets.x.io", "db"]
    sync.now += 60
    assert sync.run() == ["operator"]
    sync.states["db"] = "Degraded"
    assert (sync.run(), sync.decision.ending) == ([], "Failed")


@pytest.mark.parametrize("mishap", ["deleted", "rolled back"])
def test_a_workload_of_an_earlier_wave_is_put_back_and_awaited_before_post_sync(mishap):
    first = with_pods("first")
    sync = Sync(first, with_pods("second", sync_wave=1), POST, second="Progressing")
    assert sync.run() == ["first", "second"]
    sync.present -= {key_of(first)} if mishap == "deleted" else set()
    sync.states = {"first": "Progressing"}
    assert sync.run(drifted=[first] * (mishap == "rolled back")) == ["first"]
    sync.progress = replace(sync.progress, reapplied={})  # as after a restart
    assert sync.run() == []
    sync.states = {}
    assert sync.run() == ["post"]


@pytest.mark.parametrize(("beside", "expected"), [([], ["settings"]), ([with_pods("fill", "Job")], [])])
def test_drift_is_undone_unless_a_job_of_the_wave_may_have_made_it(beside, expected):
    settings = obj("settings")
    sync = Sync(settings, *beside, with_pods("web"), POST, web="Progressing")
    sync.run()
    assert sync.run(drifted=[settings]) == expected


def test_a_field_that_a_controller_insists_on_stops_no_sync():
    settings = obj("settings")
    sync = Sync(settings, with_pods("web"), POST, web="Progressing")
    sync.run()
    assert [sync.run(drifted=[settings]) for _ in range(4)] == [["settings"]] * 3 + [[]]
    sync.states = {}
    assert sync.run(drifted=[settings]) == ["post"]


@pytest.mark.parametrize(("state", "expected"), [("Scaled", []), ("Progressing", ["web"])])
def test_replicas_are_drift_unless_an_autoscaler_set_them(state, expected):
    web = with_pods("web")
    sync = Sync(web, POST, web=state)
    sync.run()
    assert sync.run(drifted=[web], difference=Difference.REPLICAS) == expected


def test_a_custom_resource_that_has_completed_is_not_created_again():
    batch = obj("batch", "Widget")
    sync = Sync(batch, with_pods("web", sync_wave=1), POST, batch="Completed", web="Progressing")
    assert sync.run() == ["batch", "web"]
    sync.present.remove(key_of(batch))
    assert sync.run() == []
