"""The ApplicationSet object: generators, and the template that makes an Application of each set of parameters."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from reconciler.model.application import DELETION_APPROVED, AppKey, Part, convert
from reconciler.model.decoding import parse_bool
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import ARGO, Obj, annotations_of, dig, mappings, text
from reconciler.model.times import parse_time

SET_REFRESH = ARGO + "application-set-refresh"
PREFIX = "appset/"  # tells a set's name from an app's on the command line
_POLICIES = ("sync", "create-only", "create-update", "create-delete")


class Step(Part, frozen=True):
    match_expressions: tuple[Obj, ...] = ()
    max_update: int | str | None = None


class _RollingSync(Part, frozen=True):
    steps: tuple[Step, ...] = ()


class _Strategy(Part, frozen=True):
    type: str = ""
    rolling_sync: _RollingSync = _RollingSync()
    deletion_order: str = ""


class _SyncPolicy(Part, frozen=True):
    applications_sync: str = ""
    preserve_resources_on_deletion: bool = False


class _PreservedFields(Part, frozen=True):
    annotations: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()


class _IgnoredDifference(Part, frozen=True):
    name: str = ""
    json_pointers: tuple[str, ...] = ()
    jq_path_expressions: tuple[str, ...] = ()


class SetSpec(Part, frozen=True):
    generators: tuple[Obj, ...]
    template: Obj
    template_patch: str = ""
    go_template: bool = False
    go_template_options: tuple[str, ...] = ()
    sync_policy: _SyncPolicy = _SyncPolicy()
    strategy: _Strategy = _Strategy()
    preserved_fields: _PreservedFields = _PreservedFields()
    ignore_application_differences: tuple[_IgnoredDifference, ...] = ()


def set_param(params: Mapping[str, str], name: str) -> str:
    """A setting of argocd-cmd-params-cm."""
    return params.get(f"applicationsetcontroller.{name}", "").strip()


@dataclass(frozen=True)
class ApplicationSet:
    """A view of the object. `raw` is never changed in place."""

    raw: Obj

    @cached_property
    def key(self) -> AppKey:
        return AppKey(self.raw["metadata"]["namespace"], self.raw["metadata"]["name"])

    @property
    def command_key(self) -> AppKey:
        """How the command line names it."""
        return AppKey(self.key.namespace, PREFIX + self.key.name)

    @property
    def uid(self) -> str:
        return str(self.raw["metadata"].get("uid", ""))

    @property
    def finalizers(self) -> list[str]:
        return list(self.raw["metadata"].get("finalizers") or ())

    @property
    def deleted_at(self) -> float | None:
        return parse_time(self.raw["metadata"].get("deletionTimestamp"))

    @property
    def approved_at(self) -> float | None:
        return parse_time(annotations_of(self.raw).get(DELETION_APPROVED))

    @property
    def refresh_request(self) -> str | None:
        return annotations_of(self.raw).get(SET_REFRESH)

    @cached_property
    def spec(self) -> SetSpec:
        """Raises InvalidSpecError."""
        return convert(self.raw.get("spec") or {}, SetSpec, "spec")

    @property
    def status(self) -> Obj:
        return self.raw.get("status") or {}

    def policy(self, params: Mapping[str, str]) -> str:
        """A policy in the settings overrules the set's own, unless they allow that to override it."""
        given, own = set_param(params, "policy"), self.spec.sync_policy.applications_sync
        may_override = parse_bool(set_param(params, "enable.policy.override"))
        policy = own if own and (not given if may_override is None else may_override) else given or "sync"
        if policy not in _POLICIES:
            raise InvalidSpecError(f"the policy {policy!r} is none of {', '.join(_POLICIES)}")
        return policy

    def may_update(self, params: Mapping[str, str]) -> bool:
        return self.policy(params) in ("sync", "create-update")

    def may_delete(self, params: Mapping[str, str]) -> bool:
        return self.policy(params) in ("sync", "create-delete")

    def steps(self, params: Mapping[str, str]) -> tuple[Step, ...] | None:
        """None unless its apps are rolled out in steps."""
        strategy = self.spec.strategy
        if strategy.type not in ("", "AllAtOnce", "RollingSync"):
            raise InvalidSpecError(f"strategy.type {strategy.type!r} is neither AllAtOnce nor RollingSync")
        if strategy.type != "RollingSync" or parse_bool(set_param(params, "enable.progressive.syncs")) is False:
            return None
        if not strategy.rolling_sync.steps:
            raise InvalidSpecError("strategy.rollingSync has no steps")
        return strategy.rolling_sync.steps

    def deletes_in_reverse(self, params: Mapping[str, str]) -> bool:
        return self.spec.strategy.deletion_order.lower() == "reverse" and bool(self.steps(params))

    def may_take_over(self, names: Collection[str]) -> bool:
        """Whether to generate it when another set drops these apps. A provider's quota is spent only if a name fits."""
        is_free_to_ask = {kind for kind, _ in self.leaves()} <= {"list", "clusters", "git"}
        return self.deleted_at is None and (is_free_to_ask or self.may_name(names))

    def may_name(self, names: Collection[str]) -> bool:
        """Whether its templates can give one of these names."""
        if text(self.raw, "spec", "templatePatch"):
            return True
        generators = (spec for generator in mappings(self.raw, "spec", "generators") for spec in generator.values())
        templates = [text(each, "template", "metadata", "name") for each in (self.raw.get("spec"), *generators)]
        return any(_may_expand_to(template, name) for template in templates if template for name in names)

    def leaves(self) -> Iterator[tuple[str, Obj]]:
        return (leaf for generator in mappings(self.raw, "spec", "generators") for leaf in leaves_of(generator))


def _may_expand_to(template: str, name: str) -> bool:
    """By the text before its first action and after its last."""
    before, after = template.partition("{{")[0], template.rpartition("}}")[2]
    return name.startswith(before.strip()) and name.endswith(after.strip())


def names_set(key: AppKey) -> bool:
    """Whether it is a `command_key`."""
    return key.name.startswith(PREFIX)


def leaves_of(generator: Obj) -> Iterator[tuple[str, Obj]]:
    """The kind and the spec of the generator, or of those in it if it is a matrix or a merge."""
    for kind, spec in generator.items():
        if kind in ("matrix", "merge"):
            yield from (leaf for inner in mappings(spec, "generators") for leaf in leaves_of(inner))
        elif kind != "selector" and isinstance(spec, dict):
            yield kind, spec


def owning_set(obj: Obj) -> tuple[str, str] | None:
    """The name and UID of the ApplicationSet that controls this Application."""
    for owner in mappings(obj, "metadata", "ownerReferences"):
        is_set = owner.get("kind") == "ApplicationSet" and str(dig(owner, "apiVersion")).startswith("argoproj.io/")
        if is_set and owner.get("controller"):
            return owner["name"], owner["uid"]
    return None
