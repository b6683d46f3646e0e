"""The checks on an app that its ApplicationSet no longer generates."""

import pytest

from reconciler.deletion.authorize import authorize
from reconciler.deletion.hold import Cause, HeldSet
from reconciler.model.application import Application
from reconciler.model.application_set import ApplicationSet
from reconciler.sets.plan import Generation
from reconciler.sets.removals import evidence_of, removal_of, request_for
from tests.support.controller import ARGO, CASCADE
from tests.support.evidence import said

SET = ApplicationSet({"metadata": {"namespace": "argocd", "name": "fleet"}})


def app(name, *, cascades=True, options=(), mark=""):
    metadata = {"namespace": "argocd", "name": name, "uid": name, "finalizers": [CASCADE] * cascades}
    metadata["annotations"] = {ARGO + "sync-options": mark} if mark else {}
    spec = {"syncPolicy": {"syncOptions": list(options)}}
    return Application({"apiVersion": "argoproj.io/v1alpha1", "metadata": metadata, "spec": spec})


def generation(names, pull_requests=None, unseen=()):
    open_ones = None if pull_requests is None else frozenset(pull_requests)
    return Generation([{"metadata": {"name": name}} for name in names], open_ones, frozenset(unseen))


def verdict(had, second, *, cause=Cause.SET_REMOVAL, fresh=True, accepted=None, **fields):
    """On the app `a`."""
    members = {name: app(name, **fields) for name in had}
    removal = removal_of(SET, members, second, accepted=accepted) if second else None
    return said(authorize(request_for(app("a", **fields), cause), evidence_of(removal, HeldSet(), fresh=fresh)))


@pytest.mark.parametrize("cause", [Cause.SET_REMOVAL, Cause.SET_DELETION])
def test_a_permit_needs_fresh_evidence_that_the_app_is_the_sets(cause):
    assert verdict("ab", generation("b"), cause=cause) == "Permit"
    assert verdict("ab", generation("b"), cause=cause, fresh=False) == "Wait Unconfirmed"
    assert verdict("ab", None, cause=cause) == "Wait Unchecked"
    assert verdict("b", generation("b"), cause=cause) == "Keep Untracked"


@pytest.mark.parametrize(
    ("had", "second", "fields", "expected"),
    [
        ("ab", generation("ab"), {}, "Hold StillGenerated"),
        ("a", generation(""), {}, "Hold SetEmpty"),
        ("a", generation(""), {"options": ["PruneGuard=false"]}, "Hold SetEmpty"),
        ("abcde", generation("e"), {}, "Permit"),
        ("abcdef", generation("f"), {}, "Hold ManyApps"),
        ("abcde", generation("vwxyz"), {}, "Hold ManyApps"),
        ("abcdef", generation("f"), {"cascades": False}, "Hold SetShrink"),
        ("abcde", generation("vwxyz"), {"cascades": False}, "Permit"),
        ("abcdef", generation("f"), {"options": ["PruneGuard=false"]}, "Permit"),
        ("ab", generation("b"), {"mark": "Prune=false"}, "Hold Marked"),
        ("ab", generation("b"), {"mark": "Delete=confirm"}, "Hold Confirm"),
        ("a", generation("", pull_requests=""), {}, "Permit"),
        ("ab", generation("", pull_requests=""), {}, "Hold SetEmpty"),
        ("ab", generation("", pull_requests=""), {"accepted": generation("ab", pull_requests="1")}, "Permit"),
        ("a", generation("", pull_requests="1"), {"accepted": generation("a", pull_requests="1")}, "Hold SetEmpty"),
        ("ab", generation("b", unseen=["gone"]), {}, "Hold SetFails"),
        ("ab", generation("b", unseen=["gone"]), {"accepted": generation("ab", unseen=["gone"])}, "Permit"),
    ],
)
def test_a_doubtful_removal_is_held(had, second, fields, expected):
    assert verdict(had, second, **fields) == expected
