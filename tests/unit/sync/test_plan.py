import pytest

from reconciler.model.annotations import HOOK_STAMP
from reconciler.model.errors import RenderError
from reconciler.model.objects import HOOK_FINALIZER, annotations_of
from tests.support.given import ARGO, NOW, obj, plan

CRD = "CustomResourceDefinition"


def order(planned):
    """Waves are parted by "|", and prunes have a "-"."""
    waves = ([("" if task.manifest else "-") + task.key.name for task in wave.tasks] for wave in planned.waves)
    return " | ".join(map(" ".join, waves))


def waves(**numbers):
    return [obj(name, sync_wave=number) for name, number in numbers.items()]


ORDERS = {
    "phase before wave": (
        plan(
            obj("post", hook="PostSync", sync_wave=-9),
            *waves(late=10, early=2),
            obj("pre", hook="PreSync", sync_wave=9),
        ),
        "pre | early | late | post",
    ),
    "kind before name, other kinds last": (
        plan(obj("a", "Widget"), obj("b", "Job"), obj("c", "Deployment"), obj("e"), obj("d"), obj("f", "Secret")),
        "f d e c b a",
    ),
    "a Sync hook runs among the objects": (plan(obj("job", "Job", hook="Sync"), *waves(a=0, b=1)), "a job | b"),
    "Helm's weights": (
        plan(
            obj("migrate", "Job", helm_hook="pre-install,pre-upgrade", helm_hook_weight=20),
            obj("secret", helm_hook="pre-install,pre-upgrade", helm_hook_weight=-2),
            obj("app"),
        ),
        "secret | migrate | app",
    ),
    "one hook in two phases": (plan(obj("check", "Job", hook="PreSync,PostSync"), obj("app")), "check | app | check"),
    "what a sync never runs": (
        plan(obj("a", hook="Skip"), obj("b", helm_hook="test"), obj("c", hook="PreDelete,PostDelete"), obj("app")),
        "app",
    ),
    "no hooks in a partial sync": (
        plan(obj("pre", hook="PreSync"), obj("a"), obj("b"), resources=[{"kind": "ConfigMap", "name": "b"}]),
        "b",
    ),
    "no hooks with the apply strategy": (plan(obj("pre", hook="PreSync"), obj("a"), syncStrategy={"apply": {}}), "a"),
    "a Namespace is pulled to its first user": (
        plan(
            obj("shop", "Namespace", sync_wave=5), obj("unused", "Namespace", sync_wave=5), obj("pre", hook="PreSync")
        ),
        "shop pre | unused",
    ),
    "a CRD is pulled to its first user": (
        plan(obj("crd", CRD, sync_wave=5), obj("x", "Widget", sync_wave=1), obj("y", "Widget", sync_wave=2), obj("a")),
        "a | crd x | y",
    ),
    "a CRD and its Namespace are pulled together": (
        plan(obj("crd", CRD), obj("shop", "Namespace"), obj("x", "Widget", hook="PreSync")),
        "shop crd x",
    ),
    "nothing is pushed back": (plan(obj("shop", "Namespace", sync_wave=-1), obj("a")), "shop | a"),
    "prunes are mirrored": (plan(prunes=waves(a=-1, b=0, c=5)), "-c | -b | -a"),
    "prunes are mirrored among themselves": (plan(*waves(new=2), prunes=waves(a=1, b=3)), "-b | new | -a"),
    "an object's PruneLast": (
        plan(*waves(new=7), obj("post", hook="PostSync"), prunes=[obj("a", sync_options="PruneLast=true"), obj("b")]),
        "-b | new | -a | post",
    ),
    "an object cannot opt out of the app's PruneLast": (
        plan(*waves(new=7), prunes=[obj("a", sync_options="PruneLast=false")], syncOptions=["PruneLast=true"]),
        "new | -a",
    ),
    "the app's PruneLast": (plan(*waves(new=7), prunes=waves(a=0, b=9), syncOptions=["PruneLast=true"]), "new | -a -b"),
    "CreateNamespace comes first": (
        plan(obj("pre", hook="PreSync", sync_wave=-5), obj("a"), syncOptions=["CreateNamespace=true"]),
        "shop pre | a",
    ),
    "a Namespace in Git beats CreateNamespace": (
        plan(obj("shop", "Namespace"), obj("a"), syncOptions=["CreateNamespace=true"]),
        "shop a",
    ),
}


@pytest.mark.parametrize(("planned", "expected"), ORDERS.values(), ids=ORDERS)
def test_order(planned, expected):
    assert order(planned) == expected


def test_sync_fail_hooks_run_all_at_once():
    planned = plan(obj("a", hook="SyncFail", sync_wave=2), obj("b", hook="SyncFail", sync_wave=1))
    assert (order(planned), [task.key.name for task in planned.on_failure.tasks]) == ("", ["a", "b"])


@pytest.mark.parametrize(
    ("last", "awaited"), [(obj("b", sync_wave=1), [True, False]), (obj("b", hook="PostSync"), [True, True])]
)
def test_only_a_final_wave_without_hooks_is_not_waited_for(last, awaited):
    assert [wave.awaits_health for wave in plan(obj("a"), last).waves] == awaited


def test_a_hook_gets_a_name_a_stamp_and_a_finalizer_for_each_phase():
    hooks = [task.manifest.decode() for task in plan(obj("migrate-", "Job", hook="PreSync,PostSync")).tasks()]
    names = [f"migrate-abcdef0-{phase}-{NOW}" for phase in ("presync", "postsync")]
    assert [hook["metadata"]["name"] for hook in hooks] == names
    assert [annotations_of(hook)[ARGO + "tracking-id"] for hook in hooks] == [f"shop:batch/Job:shop/{n}" for n in names]
    assert [annotations_of(hook)[HOOK_STAMP] for hook in hooks] == ["attempt1/PreSync", "attempt1/PostSync"]
    assert [hook["metadata"]["finalizers"] for hook in hooks] == [[HOOK_FINALIZER]] * 2


def test_only_a_hook_may_have_a_generated_name():
    with pytest.raises(RenderError, match="generateName"):
        plan(obj("plain-"))


def test_the_namespace_of_create_namespace_is_untracked():
    (task,) = plan(syncOptions=["CreateNamespace=true"]).tasks()
    assert (task.phase, task.manifest.decode()["metadata"]) == ("PreSync", {"name": "shop"})
