"""The `argocd-cm` keys that steer comparison, and the rules that they and an app give for one object."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from reconciler.diff.ignore import IgnoreRules
from reconciler.model.decoding import load_yaml, match_fields
from reconciler.model.errors import InvalidSpecError
from reconciler.model.globs import is_malformed, matches
from reconciler.model.objects import GroupKind, Obj, ObjectKey

_CUSTOMIZATIONS = "resource.customizations"
_IGNORE_DIFFERENCES = f"{_CUSTOMIZATIONS}.ignoreDifferences."
_KNOWN_TYPES = f"{_CUSTOMIZATIONS}.knownTypeFields."
_COMPARE_OPTIONS = "resource.compareoptions"
_MISSPELT_RULES = re.compile(r"(?!ignoreDifferences$)ignore.?diff", re.IGNORECASE)
_CLUSTER_ROLE = GroupKind("rbac.authorization.k8s.io", "ClusterRole")
_AGGREGATED_RULES = "select(.aggregationRule != null).rules"


class _Entry(msgspec.Struct, frozen=True, rename="camel"):
    group: str | None = None
    kind: str | None = None
    name: str | None = None
    namespace: str | None = None
    json_pointers: tuple[str, ...] | None = None
    jq_path_expressions: tuple[str, ...] | None = None
    managed_fields_managers: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        for pattern in filter(is_malformed, (self.group or "", self.kind or "")):
            raise ValueError(f"{pattern!r} is not a valid pattern")

    def covers(self, key: ObjectKey) -> bool:
        return (
            matches(self.kind or "", key.kind)
            and matches(self.group or "", key.group)
            and self.name in (None, "", key.name)
            and self.namespace in (None, "", key.namespace)
        )


class _Customization(msgspec.Struct, rename="camel"):
    """An entry of the older map. The fields that do not steer comparison are here to be known."""

    ignore_differences: Any = None
    known_type_fields: Any = None
    ignore_resource_updates: Any = None
    actions: Any = None
    health: Any = msgspec.field(default=None, name="health.lua")
    open_libs: Any = msgspec.field(default=None, name="health.lua.useOpenLibs")


class _CompareOptions(msgspec.Struct, rename="camel"):
    ignore_aggregated_roles: Any = None
    ignore_resource_status_field: Any = None
    ignore_differences_on_resource_updates: Any = None  # no ignored field causes work here in any case


@dataclass(frozen=True)
class DiffSettings:
    entries: tuple[_Entry, ...] = ()
    # Comparing without a rule that was meant to be there would let self-heal overwrite the fields it protects.
    broken: tuple[tuple[_Entry, str], ...] = ()
    problems: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, data: Mapping[str, str]) -> "DiffSettings":
        """Never raises: what cannot be used is listed in `problems`."""
        problems = [f"argocd-cm: {key} is not supported" for key in sorted(data) if key.startswith(_KNOWN_TYPES)]
        entries, broken = list(_compare_options(data, problems)), []
        try:
            older_map = _parsed(data.get(_CUSTOMIZATIONS))
        except InvalidSpecError as error:
            older_map = {}
            problems.append(f"argocd-cm: {_CUSTOMIZATIONS}: {error}")
            if "ignoredifferences" in data[_CUSTOMIZATIONS].lower():  # for which kinds, nobody can tell
                broken.append((_Entry("*", "*"), problems[-1]))
        for scope, (source, text) in _customizations(older_map, data, problems).items():
            try:
                written, unknown = match_fields(_parsed(text), _Entry)
                if unknown:  # most likely a misspelt list, whose fields self-heal would overwrite
                    raise InvalidSpecError(unknown[0])
                for name in sorted(written.keys() & ObjectKey._fields):  # Argo CD reads these only in an app's rules
                    del written[name]
                    problems.append(f"argocd-cm: {source}: {name} has no effect, since the key names the objects")
                entry = _entry(written | scope._asdict())
                _rules([entry])
                entries.append(entry)
            except InvalidSpecError as error:
                problems.append(f"argocd-cm: {source}: {error}")
                group, kind = ("*" if is_malformed(each) else each for each in scope)  # it may have meant any
                broken.append((_Entry(group, kind), problems[-1]))
        return cls(tuple(entries), tuple(broken), tuple(dict.fromkeys(problems)))

    def rules_for(self, key: ObjectKey, app_ignore_differences: Sequence[Obj]) -> IgnoreRules:
        """Raises InvalidSpecError if a rule for this object is malformed."""
        for scope, problem in self.broken:
            if scope.covers(key):
                raise InvalidSpecError(problem)
        return _rules([entry for entry in (*self.entries, *map(_entry, app_ignore_differences)) if entry.covers(key)])


def _rules(entries: list[_Entry]) -> IgnoreRules:
    return IgnoreRules(
        tuple(pointer for entry in entries for pointer in entry.json_pointers or ()),
        tuple(expression for entry in entries for expression in entry.jq_path_expressions or ()),
        tuple(manager for entry in entries for manager in entry.managed_fields_managers or ()),
    )


def _entry(value: Any) -> _Entry:
    try:
        return msgspec.convert(value, _Entry)
    except msgspec.ValidationError as error:
        raise InvalidSpecError(f"ignoreDifferences: {error}") from None


def _parsed(text: Any) -> Obj:
    try:
        value = load_yaml(text) if isinstance(text, str) else text
    except ValueError as error:
        raise InvalidSpecError(str(error)) from None
    if not isinstance(value, dict | None):
        raise InvalidSpecError("expected a mapping")
    return value or {}


def _fields(written: Obj, model: type, source: str, problems: list[str]) -> Obj:
    found, unknown = match_fields(written, model)
    problems += (f"argocd-cm: {source}: {problem}" for problem in unknown)
    return dict(found)


def _section(data: Mapping[str, str], key: str, problems: list[str]) -> Obj:
    try:
        return _parsed(data.get(key))
    except InvalidSpecError as error:
        problems.append(f"argocd-cm: {key}: {error}")
        return {}


def _customizations(older_map: Obj, data: Mapping[str, str], problems: list[str]) -> dict[GroupKind, tuple[str, Any]]:
    """Each kind's rules with where they were found. A key of its own beats the kind's entry in the older map."""
    found = {}
    for name, customization in older_map.items():
        source = f"{_CUSTOMIZATIONS}: {name}"
        if not isinstance(customization, dict | None):
            problems.append(f"argocd-cm: {source}: expected a mapping")
            continue
        fields = _fields(customization or {}, _Customization, source, problems)
        misspelt = dict.fromkeys(filter(_MISSPELT_RULES.match, map(str, customization or ())))
        if rules := misspelt or fields.get("ignoreDifferences"):  # the first is then refused as an unknown field
            found[GroupKind(*str(name).rpartition("/")[::2])] = source, rules
        elif is_malformed(str(name)):
            problems.append(f"argocd-cm: {source}: it is not a valid pattern, so it matches nothing")
        if fields.get("knownTypeFields"):
            problems.append(f"argocd-cm: {source}: knownTypeFields is not supported")
    for key in sorted(key for key in data if key.startswith(_IGNORE_DIFFERENCES)):
        name = key.removeprefix(_IGNORE_DIFFERENCES)
        if not name or name.count("_") > 1:
            problems.append(f"argocd-cm: {key}: the key must end in <group>_<Kind>, <Kind> or all")
        else:
            found[GroupKind("*", "*") if name == "all" else GroupKind(*name.rpartition("_")[::2])] = key, data[key]
    return found


def _compare_options(data: Mapping[str, str], problems: list[str]) -> Iterator[_Entry]:
    written = _section(data, _COMPARE_OPTIONS, problems)
    for name, value in _fields(written, _CompareOptions, _COMPARE_OPTIONS, problems).items():
        source = f"argocd-cm: {_COMPARE_OPTIONS}: {name}"
        if name == "ignoreAggregatedRoles":
            if value is True:
                yield _Entry(*_CLUSTER_ROLE, jq_path_expressions=(_AGGREGATED_RULES,))
            elif value is not False:
                problems.append(f"{source} must be true or false")
        elif name == "ignoreResourceStatusField" and value not in ("all", ""):
            problems.append(f"{source} acts as all: status is never applied or compared")
