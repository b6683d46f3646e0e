"""Which of a set's apps are to come, to change and to go. The controller, `diff` and shadow mode share it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from reconciler.diff.ignore import IgnoreRules, respect_ignored
from reconciler.model.application import DELETION_APPROVED, REFRESH, REFRESH_TIMESTAMP, Application
from reconciler.model.application_set import ApplicationSet, owning_set, set_param
from reconciler.model.errors import LockstepError
from reconciler.model.objects import ARGO, Obj, comma_list, dig, mappings
from reconciler.sets.template import normalized_app
from reconciler.sync.teardown import HOOK_FINALIZERS

_OWNED_METADATA = ("labels", "annotations", "finalizers", "ownerReferences")
# Others put these on an app to ask for something, or to remember it.
_ALWAYS_PRESERVED = (
    "notified.notifications.argoproj.io",
    ARGO + "hydrate",
    REFRESH,
    REFRESH_TIMESTAMP,
    DELETION_APPROVED,
)


@dataclass(frozen=True)
class Generation:
    """All that the generators gave at one time."""

    apps: Sequence[Obj]
    pull_requests: frozenset[str] | None = None  # those that are open, if every app is a preview
    unseen: frozenset[str] = frozenset()  # why repositories were skipped under continueOnRepoNotFoundError

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(map(name_of, self.apps))


def name_of(app: Obj) -> str:
    return str(app["metadata"].get("name", ""))


@dataclass
class Plan:
    creations: list[Application] = field(default_factory=list)
    updates: list[Application] = field(default_factory=list)  # each is the live app with the changes
    invalid: dict[str, str] = field(default_factory=dict)  # by name, why an app is left as it is


@dataclass(frozen=True)
class Planner:
    appset: ApplicationSet
    params: Mapping[str, str]  # argocd-cmd-params-cm
    schema: Obj  # of a template
    check: Callable[[Application], object]  # raises LockstepError if its project or its cluster does not exist

    def plan(self, generation: Generation, live: Mapping[str, Application]) -> Plan:
        """`live` has every app of a generated name, whoever owns it."""
        plan, counts = Plan(), Counter(map(name_of, generation.apps))
        for generated in generation.apps:
            name = name_of(generated)
            try:
                if not name:
                    raise LockstepError("the template gives an app no name")
                if counts[name] > 1:
                    raise LockstepError(f"the generators give {counts[name]} apps of this name")
                self.check(wanted := self._wanted(generated))
                if (present := live.get(name)) is None:
                    plan.creations.append(wanted)
                elif present.deleted_at is None and (updated := self._updated(present, wanted)):
                    plan.updates.append(updated)
            except LockstepError as error:
                plan.invalid[name] = str(error)
        return plan

    def _wanted(self, generated: Obj) -> Application:
        appset, spec = self.appset, generated["spec"]
        if appset.steps(self.params) and (automated := dig(spec, "syncPolicy", "automated")) is not None:
            spec = spec | {"syncPolicy": spec["syncPolicy"] | {"automated": automated | {"enabled": False}}}
        owner = {"apiVersion": generated["apiVersion"], "kind": "ApplicationSet", "name": appset.key.name}
        owner |= {"uid": appset.uid, "controller": True, "blockOwnerDeletion": True}
        return Application(generated | {"spec": spec}).with_metadata(ownerReferences=[owner])

    def _updated(self, live: Application, wanted: Application) -> Application | None:
        owners, before = mappings(live.raw, "metadata", "ownerReferences"), _owned_part(live.raw)
        name, _ = owning_set(live.raw) or ("", "")
        if (other := next((each for each in owners if each.get("controller")), None)) and name != self.appset.key.name:
            raise LockstepError(f"it belongs to the {other['kind']} {other['name']}")
        owners = [each for each in owners if not each.get("controller")] + wanted.raw["metadata"]["ownerReferences"]
        after = self._with_preserved(wanted, live) if self.appset.may_update(self.params) else before
        if self._comparable(after) == self._comparable(before):
            return (
                None if owning_set(live.raw) == owning_set(wanted.raw) else live.with_metadata(ownerReferences=owners)
            )
        metadata = {name: after["metadata"].get(name) for name in _OWNED_METADATA} | {"ownerReferences": owners}
        return live.replacing(spec=after["spec"]).with_metadata(**metadata)

    def _with_preserved(self, wanted: Application, live: Application) -> Obj:
        spec, present = self.appset.spec, live.raw["metadata"]
        hooks = [name for name in live.finalizers if name in HOOK_FINALIZERS]
        metadata: Obj = {"finalizers": list(dict.fromkeys(wanted.finalizers + hooks))}
        preserved = {
            "labels": spec.preserved_fields.labels,
            "annotations": (*spec.preserved_fields.annotations, *_ALWAYS_PRESERVED),
        }
        for part, names in preserved.items():
            kept = {*names, *comma_list(set_param(self.params, f"global.preserved.{part}"))}
            theirs = {name: value for name, value in (present.get(part) or {}).items() if name in kept}
            metadata[part] = wanted.raw["metadata"].get(part, {}) | theirs
        result = _owned_part(wanted.with_metadata(**metadata).raw)
        rules = [each for each in spec.ignore_application_differences if each.name in ("", live.key.name)]
        ignored = IgnoreRules(
            tuple(pointer for each in rules for pointer in each.json_pointers),
            tuple(expression for each in rules for expression in each.jq_path_expressions),
        )
        return respect_ignored(result, _owned_part(live.raw), ignored) if ignored else result

    def _comparable(self, app: Obj) -> object:
        stored = normalized_app(app, self.schema)
        finalizers = set(stored["metadata"].pop("finalizers", ()))
        # Some releases of Argo CD leave out a `prune: false`, and others keep it.
        if automated := dig(stored, "spec", "syncPolicy", "automated"):
            stored["spec"]["syncPolicy"]["automated"] = {k: v for k, v in automated.items() if v or k == "enabled"}
        return stored, finalizers


def _owned_part(app: Obj) -> Obj:
    metadata = {name: value for name, value in app["metadata"].items() if name in ("name", *_OWNED_METADATA)}
    return {"apiVersion": app["apiVersion"], "kind": app["kind"], "metadata": metadata, "spec": app.get("spec") or {}}
