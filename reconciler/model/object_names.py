"""How a user names an object: KIND[.GROUP]/[NAMESPACE/]NAME, or GROUP:KIND:[NAMESPACE/]NAME."""

import re
from collections.abc import Iterable

from reconciler.model.errors import LockstepError
from reconciler.model.objects import ObjectKey

_PLACE = r"(?:(?P<namespace>[a-z0-9-]+)/)?(?P<name>[^/]+)"
_AS_KUBECTL = re.compile(rf"(?P<kind>\w+)(?:\.(?P<group>[\w.-]+))?/{_PLACE}")
_AS_ARGO_CD = re.compile(rf"(?P<group>[\w.-]*):(?P<kind>\w+):{_PLACE}")


def parse_name(text: str) -> re.Match[str]:
    if not (wanted := _AS_KUBECTL.fullmatch(text) or _AS_ARGO_CD.fullmatch(text)):
        raise ValueError(f"{text!r} is not KIND/NAME or GROUP:KIND:NAME")
    return wanted


def find_named(among: Iterable[ObjectKey], wanted: re.Match[str], refusal: str) -> ObjectKey:
    """A name that matches nothing goes into `refusal`."""
    keys, text = list(among), wanted.string
    found = [key for key in keys if _fits(key, wanted)]
    if not found:
        alike = [f"{key.kind}/{key.name}" for key in keys if key.name == wanted["name"]]
        raise LockstepError(refusal.format(text) + (f". Did you mean {' or '.join(alike)}?" if alike else ""))
    if len(found) > 1:
        choices = ", ".join(f"{key.group_kind}/{key.namespace}/{key.name}" for key in found)
        raise LockstepError(f"{text} could be any of {choices}")
    return found[0]


def _fits(key: ObjectKey, wanted: re.Match[str]) -> bool:
    is_named = (key.kind.lower(), key.name) == (wanted["kind"].lower(), wanted["name"])
    return is_named and wanted["group"] in (None, key.group) and wanted["namespace"] in (None, key.namespace)
