"""What a decision to delete rests on. No field has a default, so evidence that is left out cannot read as safe."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cache.store import Unknown
from reconciler.deletion.baseline import Verification
from reconciler.deletion.cascade import Cascade, Descendant, is_cascading_app
from reconciler.deletion.hold import Cause, HeldSet
from reconciler.deletion.reasons import Code, Reason, because
from reconciler.deletion.removal import MANY_APPS, SHRINK_FROM, Removal
from reconciler.diff.desired import Desired, Placement
from reconciler.model.annotations import SyncAnnotations
from reconciler.model.live import Live
from reconciler.model.objects import POD, SECRET, GroupKind, ObjectKey
from reconciler.model.options import Options

# What hooks usually are. These own nothing that outlasts a run, so replacing one takes no search.
_PLAIN_HOOKS = frozenset(
    {
        POD,
        SECRET,
        GroupKind("batch", "Job"),
        GroupKind("argoproj.io", "Workflow"),
        *(GroupKind("", kind) for kind in ("ConfigMap", "ServiceAccount")),
        *(
            GroupKind("rbac.authorization.k8s.io", f"{scope}{kind}")
            for scope in ("", "Cluster")
            for kind in ("Role", "RoleBinding")
        ),
    }
)


@dataclass(frozen=True)
class Request:
    live: Live
    cause: Cause
    propagation: str = "Background"
    predates_sync: bool = True

    @property
    def id(self) -> tuple[Cause, str]:
        return self.cause, self.live.uid

    @property
    def is_for_hook(self) -> bool:
        return self.cause in (Cause.HOOK_REPLACEMENT, Cause.HOOK_CLEANUP)

    @property
    def needs_findings(self) -> bool:
        return not (self.is_for_hook and self.live.key.group_kind in _PLAIN_HOOKS)


class RenderFailure(NamedTuple):
    """Of another app, which objects may have moved to."""

    app: ObjectKey
    problem: str
    is_new: bool  # it began with the commits that dropped the objects
    may_want: Callable[[ObjectKey], bool]  # to judge by its files


class OtherApp(NamedTuple):
    """Another app in the same cluster, and the objects that it renders."""

    placement: Placement
    wants: Set[ObjectKey]
    leaving: bool
    failure: RenderFailure | None = None
    outage: str = ""  # why there is no telling what it renders now


class AppInfo(NamedTuple):
    project: ObjectKey  # its AppProject
    size: int
    leaving: bool


class Refusal(NamedTuple):
    """Of the dry run of a creation."""

    message: str
    transient: bool
    in_the_way: Set[ObjectKey]  # these are about to go, and hold its port, host name or quota


class Newest(NamedTuple):
    """The app's target, as the repository has it now."""

    renders: Sequence[Desired]  # none for a revision that the user chose on purpose, or if it does not render
    problem: str
    unavailable: bool  # the problem may pass


NO_NEWEST = Newest((), "", unavailable=False)  # for a deletion that does not depend on the app's target


class History(NamedTuple):
    """Of objects that the app's render lacks."""

    annotations: Mapping[ObjectKey, Sequence[SyncAnnotations]]  # in the last commits that had each
    doubts: Mapping[ObjectKey, Sequence[Reason]]  # why those commits may have been missed


NO_HISTORY = History({}, {})


@dataclass(frozen=True)
class Findings:
    """The evidence that takes Git or many reads, and so is gathered in the background."""

    verification: Verification | None  # for prunes
    newest: Newest
    history: History
    others: Sequence[OtherApp] | Unknown
    apps: Mapping[ObjectKey, AppInfo]  # every Application, if they are in the destination cluster
    cascades: Mapping[str, Cascade]  # by the UID of the requested object
    refusals: Mapping[ObjectKey, Refusal]
    users: Mapping[ObjectKey, ObjectKey]  # for an object, a workload that needs it until the sync has updated that
    removal: Removal | None  # if an ApplicationSet has dropped the app, and no permit has covered that


@dataclass(frozen=True)
class SyncScope:
    """The size of a sync that prunes."""

    prunes: Sequence[Live]  # those that are left to do
    owned: Sequence[Live]  # the app's objects now
    creations: int  # that are left to do
    size_before: int  # the app's objects when the sync began, also those that cannot be seen, less those left held
    allow_empty: bool
    pruning: bool  # it is still switched on


@dataclass(frozen=True)
class Evidence:
    instance: str
    itself: ObjectKey | None  # the Application, if it is in the destination cluster
    options: Options
    desired: Desired | None  # the render being synced, or the last good one of an app being deleted
    listed: Mapping[ObjectKey, Mapping[str, object]]  # `status.resources` of an app being deleted
    scope: SyncScope | None
    app_exists: Callable[[str], bool | Unknown]
    held: HeldSet
    confirmed: bool  # Argo CD's annotation is no older than the operation, or than the app's deletion
    generated: bool  # the app is an ApplicationSet's, so a generator may have deleted it and no person
    is_child: bool  # the app is being deleted and is another app's, which may have pruned it
    overdue: bool  # passing trouble has lasted too long to wait for
    findings: Findings | None
    fresh: bool  # the findings are new, and the Application and the object have just been read directly

    def descendants(self, live: Live) -> Sequence[Descendant]:
        cascade = self.findings.cascades.get(live.uid) if self.findings else None
        return cascade.descendants if cascade else ()

    def annotations_in_git(self, key: ObjectKey) -> list[SyncAnnotations]:
        """In the app's renders, in the baseline, and when it left Git."""
        found = self.findings
        before = found.verification.baseline_render if found and found.verification else None
        renders = (self.desired, before, *(found.newest.renders if found else ()))
        manifests = (each.manifests.get(key) for each in renders if isinstance(each, Desired))
        earlier = found.history.annotations.get(key, ()) if found else ()
        return [*(each.annotations for each in manifests if each), *earlier, *self.held.annotations_in_git.get(key, ())]

    def doubts_about_marks(self, live: Live) -> Sequence[Reason]:
        """A history that was too long stays so, and is not searched again."""
        held = self.held.by_uid.get(live.uid)
        known = [reason for reason in held.reasons if reason.code == Code.LONG_HISTORY] if held else []
        return known or (self.findings.history.doubts.get(live.key, ()) if self.findings else ())

    def is_guarded(self, live: Live, app_options: Options | None = None) -> bool:
        """PruneGuard=false opts out of the data and size checks."""
        options = self.options if app_options is None else app_options.over(self.options)
        # Not from the baseline: an opt-out that has been taken back must not count.
        in_git = self.desired.manifests.get(live.key) if self.desired and app_options is None else None
        annotations = (live.annotations, in_git.annotations) if in_git else (live.annotations,)
        return not any(each.options.over(options).off("PruneGuard") for each in annotations)

    def is_in_the_way(self, key: ObjectKey) -> bool:
        return bool(self.findings and any(key in each.in_the_way for each in self.findings.refusals.values()))

    @cached_property
    def wanted_elsewhere(self) -> Mapping[ObjectKey, OtherApp]:
        others = self.findings.others if self.findings else ()
        staying = [] if isinstance(others, Unknown) else [other for other in others if not other.leaving]
        return {key: other for other in reversed(staying) for key in other.wants}

    def is_wanted(self, key: ObjectKey) -> bool:
        """By this app, in the sync or in its newest render."""
        renders = (self.desired, *(self.findings.newest.renders if self.findings else ()))
        return any(each and each.mentions(key) for each in renders)

    @cached_property
    def going(self) -> Mapping[ObjectKey, Live]:
        """The prunes of the sync, less those that turn out to be wanted."""
        prunes = self.scope.prunes if self.scope else ()
        return {
            live.key: live for live in prunes if not self.is_wanted(live.key) and live.key not in self.wanted_elsewhere
        }

    @cached_property
    def _lost(self) -> Mapping[str, Descendant]:
        """By UID, all that the guarded prunes take, themselves included."""
        roots = [live for key, live in self.going.items() if self.is_guarded(live) and key not in self.held.explained]
        taken = (each for live in roots for each in self.descendants(live))
        lost = {each.live.uid: each for each in taken if self.is_guarded(each.live, each.child_options)}
        return lost | {live.uid: Descendant(live, False, None) for live in roots}

    @cached_property
    def shrink(self) -> Reason | None:
        """By 5 or more objects to under half: counting the app's own, or also what hangs on them."""
        scope, apps = self.scope, self.findings.apps if self.findings else {}
        if scope is None or (scope.allow_empty and not (self.desired and self.desired.resources)):
            return None
        own = {live.uid for live in scope.owned if live.key not in self.held.explained}
        before, after = scope.size_before, len(own - self._lost.keys()) + scope.creations
        children = [live for live in scope.owned if live.key in apps]
        staying = sum(
            apps[live.key].size for live in children if live.uid not in self._lost or not is_cascading_app(live)
        )
        taken = len(self._lost.keys() - own)
        for was, left in ((before, after), (before + staying + taken, after + staying)):
            if was - left >= SHRINK_FROM and left * 2 < was:
                return because(Code.SHRINK, was, left)
        return None

    @cached_property
    def many_apps(self) -> Reason | None:
        count = sum(is_cascading_app(each.live) for each in self._lost.values())
        return because(Code.MANY_APPS, count) if count >= MANY_APPS else None
