"""What a CRD says of its objects' status, and what to make of an object that has none.

Many a CRD declares a status that no controller ever writes. So a missing status is waited for, but only for a while,
unless the kind is known to report.
"""

import math
import re
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from reconciler.health.fields import degraded, progressing
from reconciler.model.health import Health
from reconciler.model.objects import Obj, dig, mappings, text

FIRST_STATUS_SECONDS = 300
_UNLIKELY_STATUS_SECONDS = 60  # if only the schema speaks for one
NO_STATUS = "No controller has reported its state yet"

STATE_FIELDS = ("phase", "state", "status", "health")
FLAG_FIELDS = ("ready", "readyToUse", "available", "healthy")
READY_COUNTS = (
    "readyReplicas",
    "availableReplicas",
    "readyInstances",
    "availableNodes",
    "numberReady",
    "currentHealthy",
)
CONDITION_LISTS = ("parents", "ancestors", "listeners", "ingress")
_READABLE = {"conditions", *STATE_FIELDS, *FLAG_FIELDS, *READY_COUNTS, *CONDITION_LISTS}

_STATE_TITLES = {*STATE_FIELDS, "ready", "healthy"}
_CONDITION_COLUMN = re.compile(r"""\.status\.conditions\[\?\(@\.type ?== ?["']([^"']+)["']\)]\.(\w+)""")
_FIELD_COLUMN = re.compile(r"\.status(\.\w+)+")


class Promise(IntEnum):
    """How sure it is that a status will come."""

    NONE = 0
    SCHEMA = 1  # the CRD has a place for one
    COLUMN = 2  # `kubectl get` shows it
    RULE = 3  # the project's docs say so


@dataclass(frozen=True)
class StatusSchema:
    promise: Promise = Promise.SCHEMA
    conditions: tuple[str, ...] = ()  # the types that printer columns show under titles such as Ready or Status
    states: tuple[tuple[str, ...], ...] = ()  # the paths that such columns show
    fields: frozenset[str] = frozenset()
    counts_specs: bool = True  # without a status subresource, each write of the status raises the generation

    @classmethod
    def of(cls, crd: Obj, version: str) -> "StatusSchema":
        served = mappings(crd, "spec", "versions")
        chosen = next((each for each in served if each.get("name") == version), served[0] if served else {})
        has_subresource = dig(chosen, "subresources", "status") is not None
        root = dig(chosen, "schema", "openAPIV3Schema")
        status = dig(root, "properties", "status")
        fields = frozenset(found if isinstance(found := dig(status, "properties"), dict) else ())
        conditions, states = [], []
        for column in mappings(chosen, "additionalPrinterColumns"):
            path, is_about_state = text(column, "jsonPath"), text(column, "name").lower() in _STATE_TITLES
            if shown := _CONDITION_COLUMN.fullmatch(path):
                conditions += [shown[1]] * (is_about_state or shown[1] == "Ready")
            elif is_about_state and _FIELD_COLUMN.fullmatch(path) and column.get("type") in ("string", "boolean"):
                states.append(tuple(path.split(".")[2:]))
        is_free_form = has_subresource and dig(status or root, "x-kubernetes-preserve-unknown-fields") is True
        declared = Promise.SCHEMA if fields & _READABLE or (is_free_form and not fields) else Promise.NONE
        promise = Promise.COLUMN if conditions or states else declared
        return cls(promise, tuple(conditions), tuple(states), fields, has_subresource)


UNKNOWN_SCHEMA = StatusSchema()


def promise_for(obj: Obj, schema: StatusSchema) -> Promise:
    """For an object whose status, if it has one, tells the conventions nothing."""
    status = obj.get("status")
    values = status.values() if isinstance(status, dict) else [status]
    if not any(value and value != -1 for value in values):  # -1 is a common default of observedGeneration
        return schema.promise
    types = {text(each, "type") for each in mappings(status, "conditions")}
    is_shown = types.intersection(schema.conditions) or any(dig(status, *path) for path in schema.states)
    # Its operator runs, and may leave a column empty for good.
    return Promise.SCHEMA if schema.promise == Promise.COLUMN and not is_shown else Promise.NONE


class Siblings(NamedTuple):
    """The objects of one kind in a cluster."""

    any_reports: bool
    oldest: float  # when it was created


class Unreported(NamedTuple):
    health: Health | None
    recheck_at: float = math.inf


def needs_siblings(promise: Promise, created: float, now: float) -> bool:
    return promise == Promise.COLUMN or (promise == Promise.SCHEMA and now < created + FIRST_STATUS_SECONDS)


def without_status(promise: Promise, created: float, siblings: Siblings | None, now: float) -> Unreported:
    """For an object on which no controller has reported."""
    kind_reports = promise == Promise.RULE or bool(siblings and siblings.any_reports)
    # If an older one has had its time and none has a status, the kind is one that never reports.
    since = min(created, siblings.oldest) if siblings and not kind_reports else created
    until = since + (FIRST_STATUS_SECONDS if kind_reports or promise >= Promise.COLUMN else _UNLIKELY_STATUS_SECONDS)
    if now < until:
        return Unreported(progressing(NO_STATUS), until)
    if kind_reports and promise >= Promise.COLUMN:
        late = f"No controller has reported its state in {FIRST_STATUS_SECONDS // 60} minutes. Is its operator running?"
        return Unreported(degraded(late))
    return Unreported(None)
