"""The evidence on which `deletion.authorize` judges the apps that a set no longer generates."""

from collections.abc import Mapping

from cache.store import Unknown
from reconciler.deletion.evidence import NO_HISTORY, NO_NEWEST, Evidence, Findings, Request
from reconciler.deletion.hold import Cause, HeldSet
from reconciler.deletion.removal import Member, Removal
from reconciler.model.application import Application, cascades
from reconciler.model.application_set import ApplicationSet
from reconciler.model.live import Live
from reconciler.model.objects import APPLICATION, ObjectKey, dig
from reconciler.model.options import NO_OPTIONS, Options
from reconciler.model.tracking import Tracking
from reconciler.sets.plan import Generation


def request_for(app: Application, cause: Cause = Cause.SET_REMOVAL) -> Request:
    return Request(Live.of(ObjectKey(*APPLICATION, *app.key), app.raw["apiVersion"], app.raw, Tracking()), cause)


def removal_of(
    appset: ApplicationSet,
    members: Mapping[str, Application],
    second: Generation | str,
    *,
    accepted: Generation | None = None,
    uncreated: Mapping[str, str] | None = None,
) -> Removal:
    """`accepted` is the last generation that had all of the members, if that is known."""
    guarded = {name: _member(app) for name, app in members.items()}
    if isinstance(second, str):
        return Removal(appset.key.name, guarded, second, False, "", {})
    is_last_preview = False
    if second.pull_requests is not None:
        known = accepted.pull_requests if accepted else None
        is_last_preview = len(members if known is None else known - second.pull_requests) == 1
    unseen = min(second.unseen - (accepted.unseen if accepted else set()), default="")
    return Removal(appset.key.name, guarded, second.names, is_last_preview, unseen, uncreated or {})


def preserving(
    appset: ApplicationSet, params: Mapping[str, str], generation: Generation, members: Mapping[str, Application]
) -> list[Application]:
    """The updates that `preserveResourcesOnDeletion` calls for in apps that no template reaches any more."""
    if not (appset.spec.sync_policy.preserve_resources_on_deletion and appset.may_delete(params)):
        return []
    if any(cascades(dig(each, "metadata", "finalizers") or ()) for each in (appset.spec.template, *generation.apps)):
        return []  # a finalizer that the template names counts all the same
    return [
        app.with_metadata(finalizers=[each for each in app.finalizers if not cascades([each])])
        for name, app in members.items()
        if name not in generation.names and app.deleted_at is None and cascades(app.finalizers)
    ]


def _member(app: Application) -> Member:
    options = Options.parse(dig(app.raw, "spec", "syncPolicy", "syncOptions") or (), of_app=True)
    return Member(app.uid, cascades(app.finalizers), not options.off("PruneGuard"))


def evidence_of(removal: Removal | None, held: HeldSet, *, fresh: bool) -> Evidence:
    """With no `removal`, there has been no second generation yet."""
    unknown = Unknown("a set does not look at the objects of apps")
    return Evidence(
        instance="",
        itself=None,
        options=NO_OPTIONS,
        desired=None,
        listed={},
        scope=None,
        app_exists=lambda _: unknown,
        held=held,
        confirmed=False,
        generated=True,
        is_child=False,
        overdue=False,
        findings=Findings(None, NO_NEWEST, NO_HISTORY, unknown, {}, {}, {}, {}, removal) if removal else None,
        fresh=fresh,
    )
