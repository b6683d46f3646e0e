"""Inputs for `deletion.authorize`. The defaults are a case in which nothing speaks against the deletion."""

from dataclasses import replace

from reconciler.deletion.authorize import Hold, Permit, authorize
from reconciler.deletion.baseline import Baseline, Verification
from reconciler.deletion.cascade import Cascade, Descendant
from reconciler.deletion.evidence import NO_HISTORY, Evidence, Findings, Newest, OtherApp, Request, SyncScope
from reconciler.deletion.hold import Cause, HeldSet
from reconciler.diff.desired import Placement
from reconciler.model.application import Sources
from reconciler.model.objects import APPLICATION, ObjectKey
from reconciler.model.options import Options
from tests.support.controller import CASCADE
from tests.support.given import SOURCE, desired, live, obj

ONE = Sources((SOURCE,))
TWO = Sources((SOURCE, SOURCE | {"path": "extra"}), plural=True)
STAYS = obj("stays")
CLAIM = "PersistentVolumeClaim"


def some(count, prefix="old"):
    return [obj(f"{prefix}{number}") for number in range(count)]


def options(*texts):
    return Options.parse(texts, of_app=True)


def child(name, finalizers=(CASCADE,)):
    return replace(live(obj(name)), key=ObjectKey(*APPLICATION, "argocd", name), finalizers=finalizers)


def other_app(*wants, leaving=False, namespace="elsewhere"):
    return OtherApp(Placement("server", namespace, "other"), {each.key for each in wants}, leaving)


def inside(each, *, has_owner=False, child_options=None):
    return Descendant(each, has_owner, child_options)


def newest(*objects):
    return Newest([desired(*objects)], "", unavailable=False)


def evidence_for(
    *going, cause=Cause.PRUNE, staying=(STAYS,), created=(), takes=(), failures=(), more_sources=(), **changes
):
    """`takes` and `failures` are of the first object. `changes` are to fields of Evidence or of any of its parts."""

    def changed(part):
        return replace(part, **{name: changes.pop(name) for name in [*changes] if name in part.__dataclass_fields__})

    render = desired(*staying, *created, more_sources=more_sources)
    before = desired(*staying, *(obj(each.key.name, each.key.kind) for each in going))
    owned = [*map(live, staying), *going]
    cascades = {each.uid: Cascade((), ()) for each in going} | {going[0].uid: Cascade(takes, failures)}
    verification = scope = None
    if cause == Cause.PRUNE:
        baseline, sources = Baseline(ONE, ("r",), before.counts, frozenset()), TWO if more_sources else ONE
        verification = changed(Verification(render, sources, render, baseline, before, frozenset()))
        size = len({each.key for each in owned} - changes.get("held", HeldSet()).explained)
        scope = changed(SyncScope(going, owned, len(created), size, allow_empty=False, pruning=True))
    target = Newest([render], "", unavailable=False)
    findings = changed(Findings(verification, target, NO_HISTORY, (), {}, cascades, {}, {}, None))
    found = Evidence(
        instance="shop",
        itself=ObjectKey(*APPLICATION, "argocd", "shop"),
        options=options(),
        desired=render,
        listed={},
        scope=scope,
        app_exists=lambda instance: instance in ("shop", "other"),
        held=HeldSet(),
        confirmed=False,
        generated=False,
        is_child=False,
        overdue=False,
        findings=findings,
        fresh=True,
    )
    return replace(found, **changes)


def said(verdict):
    """Such as "Permit", "Keep Marked" or "Hold Data Untracked"."""
    if isinstance(verdict, Permit):
        return "Permit"
    codes = verdict.held.codes if isinstance(verdict, Hold) else [verdict.reason.code]
    return " ".join([type(verdict).__name__, *sorted(codes)])


def verdict(*going, cause=Cause.PRUNE, **changes):
    """On the first of the objects."""
    return said(authorize(Request(going[0], cause), evidence_for(*going, cause=cause, **changes)))
