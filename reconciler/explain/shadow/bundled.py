"""Which custom resources Argo CD judges with a script that it bundles. Only their names are known here."""

from functools import cache
from importlib.resources import files

from reconciler.model.globs import matches
from reconciler.model.objects import GroupKind


@cache
def argocd_has_script(kind: GroupKind) -> bool:
    lines = files(__package__).joinpath("bundled_kinds.txt").read_text().splitlines()
    listed = (line.split() for line in lines if not line.startswith("#"))
    return any(
        matches(group, kind.group) and any(matches(name, kind.kind) for name in names) for group, *names in listed
    )
