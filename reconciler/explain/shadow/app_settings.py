"""What one app uses that Lockstep does not support, or treats differently."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files

from reconciler.cluster.context import AppContext
from reconciler.diff.desired import Desired
from reconciler.explain.shadow.report import Remark
from reconciler.health.kinds import RULES
from reconciler.health.operators import operator_of
from reconciler.model.application import Application
from reconciler.model.conditions import ConditionType, messages_of
from reconciler.model.globs import matches
from reconciler.model.objects import ARGO, CRD, NAMESPACE, GroupKind, dig

_COMPARE_OPTIONS = ARGO + "compare-options"


def remarks_on_app(
    ours: Application, context: AppContext, desired: Desired, has_script: Callable[[GroupKind], bool]
) -> Iterator[Remark]:
    """`ours` has the status that Lockstep would write."""
    if context.sync_refusal:
        yield Remark(f"project {context.project.name}", f"no sync is made: {context.sync_refusal}", unsupported=True)
    if dig(ours.raw, "spec", "sourceHydrator"):
        effect = "the hydrated branch is synced, but nothing hydrates it any more"
        yield Remark("spec.sourceHydrator", effect, unsupported=True)
    for message in messages_of(ours.status, ConditionType.BAD_SETTING):
        yield Remark("an option or annotation", message)
    if "IncludeMutationWebhook=true" in ours.annotations.get(_COMPARE_OPTIONS, ""):
        yield Remark(_COMPARE_OPTIONS, "has no effect: what a webhook does on every write is never a difference")
    for key, manifest in desired.resources.items():
        if key.group_kind in (CRD, NAMESPACE) and manifest.annotations.options.on("Force"):
            yield Remark(f"Force=true on {key}", "it is never deleted to be created again")
    for kind in sorted({manifest.key.group_kind for manifest in (*desired.resources.values(), *desired.hooks)}):
        if argocd_has_script(kind) and not (has_script(kind) or kind in RULES or operator_of(kind)):
            effect = "Argo CD has a script for it, and here the conventions judge it"
            yield Remark(f"the health of {kind}", effect)


@cache
def argocd_has_script(kind: GroupKind) -> bool:
    """Whether Argo CD bundles a health script for it. Only their names are known here."""
    lines = files(__package__).joinpath("bundled_kinds.txt").read_text().splitlines()
    listed = (line.split() for line in lines if not line.startswith("#"))
    return any(
        matches(group, kind.group) and any(matches(name, kind.kind) for name in names) for group, *names in listed
    )
