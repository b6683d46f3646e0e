"""Reads a label selector as `kubectl -l` takes it."""

import re

from reconciler.model.errors import LockstepError
from reconciler.model.objects import Obj
from reconciler.model.pods import Selector

_COMMA = re.compile(r",(?![^(]*\))")  # not those in a set of values
_KEY, _VALUE = r"(?P<key>[\w./-]+)", r"[\w.-]*"
_TERMS = {
    "Exists": re.compile(_KEY),
    "DoesNotExist": re.compile(rf"! *{_KEY}"),
    "In": re.compile(rf"{_KEY}(?: *==? *(?P<one>{_VALUE})| +in *\((?P<many>[\w., -]*)\))"),
    "NotIn": re.compile(rf"{_KEY}(?: *!= *(?P<one>{_VALUE})| +notin *\((?P<many>[\w., -]*)\))"),
}


def parse_selector(text: str) -> Selector:
    terms = _COMMA.split(text) if text.strip() else []
    return Selector.from_spec({"matchExpressions": [_expression(term.strip()) for term in terms]})


def _expression(term: str) -> Obj:
    for operator, pattern in _TERMS.items():
        if found := pattern.fullmatch(term):
            listed = (found["one"] or found["many"] or "").split(",") if operator in ("In", "NotIn") else []
            return {"key": found["key"], "operator": operator, "values": [each.strip() for each in listed]}
    raise LockstepError(f"{term!r} is not a label selector, such as team=shop, tier!=db or env in (dev,test)")
