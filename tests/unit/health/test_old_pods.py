"""The states of the caches that a real cluster shows only for a moment."""

import msgspec
import pytest

from reconciler.health.rollout import OldPods, Rollout, old_pods_health, replaced_pods_health
from reconciler.model.pods import DEPLOYMENT_REVISION, ROLLOUT_HASH, PodFacts, RevisionFacts, template_digest
from tests.support.workloads import workload

NOW = 10_000.0


def rollout(kind, *, annotations=None, status=None, **spec):
    obj = workload(kind, "web") | {"status": status}
    obj["metadata"] |= {"namespace": "ns", "uid": "uid", "annotations": annotations}
    obj["spec"] |= spec
    return Rollout.of(obj)


def pod(name, hash_, owner=None, labels=None, **fields):
    owner = owner or ("ReplicaSet", f"web-{hash_}")
    labels = {"app": "web", "pod-template-hash": hash_, "controller-revision-hash": hash_, **(labels or {})}
    return msgspec.structs.replace(PodFacts(name, "ns", labels, *owner, "uid", "Running"), **fields)


def revision(number, hash_, **fields):
    return msgspec.structs.replace(RevisionFacts(f"web-{hash_}", "ns", {}, "uid", number, hash_), **fields)


def names(result):
    return result.health.message.rpartition(": ")[2].split(", ") if result.health else []


DEPLOYMENT = rollout("Deployment", annotations={DEPLOYMENT_REVISION: "2"})
CURRENT = [revision(2, "new")]


@pytest.mark.parametrize(
    ("candidate", "counts"),
    [
        (pod("p", "old", deletion_deadline=NOW), True),
        (pod("p", "old"), True),
        (pod("p", "old", phase="Pending"), True),
        (pod("p", "", ("ReplicaSet", "adopted")), True),
        (pod("p", "old", phase="Failed"), False),
        (pod("p", "old", phase="Succeeded", deletion_deadline=0), False),
        (pod("p", "new", deletion_deadline=0), False),
        (pod("p", "old", ("ReplicaSet", "web-canary-old")), False),
        (pod("p", "old", ("Job", "web-old")), False),
        (pod("p", "old", ("", "")), False),
        (pod("p", "old", labels={"app": "quarantined"}), False),
        (pod("p", "old", namespace="other"), False),
    ],
)
def test_only_a_live_pod_of_its_own_earlier_revision_counts(candidate, counts):
    revisions = [*CURRENT, revision(0, "", name="adopted"), revision(9, "old", owner_uid="another")]
    assert names(old_pods_health(DEPLOYMENT, [candidate], revisions, NOW)) == (["p"] if counts else [])


@pytest.mark.parametrize("revisions", [[], [revision(1, "old")], [revision(2, "old", owner_uid="predecessor")]])
def test_a_deployment_is_not_healthy_before_its_current_revision_is_seen(revisions):
    assert old_pods_health(DEPLOYMENT, [pod("p", "old")], revisions, NOW).health.status == "Progressing"


def test_a_pod_five_minutes_past_its_grace_period_degrades_the_workload_by_name():
    pods = [pod("first", "old", deletion_deadline=NOW), pod("second", "old", deletion_deadline=NOW + 60)]
    before, at, after = (old_pods_health(DEPLOYMENT, pods, CURRENT, NOW + later) for later in (299, 300, 360))
    assert (before.health.status, before.recheck_at) == ("Progressing", NOW + 300)
    assert (at.health.status, names(at), at.recheck_at) == ("Degraded", ["first"], NOW + 360)
    assert (names(after), after.recheck_at) == (["first", "second"], None)


def test_a_partition_counts_from_the_first_ordinal():
    strategy = {"rollingUpdate": {"partition": 2}}
    stateful = rollout("StatefulSet", status={"updateRevision": "new"}, ordinals={"start": 5}, updateStrategy=strategy)
    pods = [pod(f"web-{ordinal}", "old", ("StatefulSet", "web")) for ordinal in (5, 6, 7)]
    assert names(old_pods_health(stateful, pods, [], NOW)) == ["web-7"]


def test_a_daemon_set_does_not_take_the_newest_revision_seen_for_its_own():
    daemons = rollout("DaemonSet", annotations={"deprecated.daemonset.template.generation": "2"})
    stale = [revision(1, "old", template=template_digest({"spec": {}}))]
    old, new = (
        pod(name, name, ("DaemonSet", "web"), {"pod-template-generation": generation})
        for name, generation in (("old", "1"), ("new", "2"))
    )
    assert old_pods_health(daemons, [old], stale, NOW).health.message == "Waiting to see its current revision"
    assert names(old_pods_health(daemons, [old, new], stale, NOW)) == ["old"]
    assert old_pods_health(daemons, [new], stale, NOW) == OldPods(None, None)


def test_workloads_that_keep_their_pods_on_purpose_have_no_rollout():
    assert rollout("Deployment", paused=True) is None
    assert rollout("StatefulSet", updateStrategy={"type": "OnDelete"}) is None
    assert rollout("DaemonSet", updateStrategy={"type": "OnDelete"}) is None


def test_equal_rollouts_can_be_used_as_keys():
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]}
    assert len({rollout("DaemonSet", selector=selector), rollout("DaemonSet", selector=selector), DEPLOYMENT}) == 2


@pytest.mark.parametrize("selector", [{"selector": {"matchLabels": {"app": "web"}}}, {"workloadRef": {"name": "web"}}])
def test_an_argo_rollout_waits_for_its_own_pods_of_another_hash(selector):
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "metadata": {"name": "web", "namespace": "ns"}}
    found = Rollout.of(head | {"spec": selector, "status": {"currentPodHash": "new"}})
    pods = [pod(hash_, hash_, labels={ROLLOUT_HASH: hash_}) for hash_ in ("old", "new")]
    experiment = pod("trial", "old", ("ReplicaSet", "web-trial-baseline"), {ROLLOUT_HASH: "old"})
    assert names(old_pods_health(found, [*pods, experiment], [], NOW)) == ["old"]


def test_an_operators_own_pod_is_old_if_it_stops_and_is_unlike_those_that_stay():
    stays, scaled_down = pod("stays", "new"), pod("scaled-down", "new", deletion_deadline=NOW)
    replaced, other_role = pod("replaced", "old", deletion_deadline=NOW), pod("other", "new", images=("proxy",))
    assert names(replaced_pods_health([stays, scaled_down, replaced, other_role], NOW)) == ["replaced"]
    assert names(replaced_pods_health([scaled_down], NOW)) == []
