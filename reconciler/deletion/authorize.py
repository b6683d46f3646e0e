"""The one authority for deleting a managed object.

The executor sends a DELETE only for a Permit, and only `authorize` makes one. It runs the checks that `CHECKS` lists
for the request's cause. Missing evidence means Wait. A forecast, such as preflight or `lockstep diff`, asks the same
function; since its evidence is not fresh, the best answer that it can get is Wait for a last check.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from cache.store import Unknown
from reconciler.deletion.cascade import Descendant, holds_data, is_cascading_app, sees_to_its_apps
from reconciler.deletion.evidence import Evidence, Findings, Request
from reconciler.deletion.hold import HELM_KEEP, Action, Cause, HeldObject, HeldSet, LastMarks, Taken, marks_in
from reconciler.deletion.reasons import SET_DOUBTS, SIZE, UNSETTLED_HISTORY, Code, Reason, because
from reconciler.diff.desired import Manifest, Placement
from reconciler.model.annotations import SyncAnnotations
from reconciler.model.health import HealthStatus
from reconciler.model.live import Live
from reconciler.model.objects import APP_PROJECT, APPLICATION, CRD, NAMESPACE, ObjectKey
from reconciler.model.options import NO_OPTIONS, Options

_MOST_TAKEN = 500  # listed for one held object


@dataclass(frozen=True)
class Permit:
    """For this UID alone. `kube.delete` says when the version has to match too."""

    request: Request
    approved_by: str


@dataclass(frozen=True)
class Wait:
    """Ask again."""

    reason: Reason


@dataclass(frozen=True)
class Keep:
    """The object stays. With `disown`, it passes to `new_owner`, or else to no app."""

    reason: Reason
    disown: bool = False
    new_owner: Placement | None = None


@dataclass(frozen=True)
class Hold:
    """The object stays until a person answers."""

    held: HeldObject


class Objection(NamedTuple):
    """A check's reason not to delete, which a person may be able to overrule."""

    reason: Reason
    about: Live  # the requested object, or one that would go with it


Verdict: TypeAlias = Permit | Wait | Keep | Hold
Outcomes: TypeAlias = Iterator[Wait | Keep | Objection]

UNCHECKED, UNCONFIRMED = Wait(Reason(Code.UNCHECKED)), Wait(Reason(Code.UNCONFIRMED))


def authorize(request: Request, evidence: Evidence) -> Verdict:
    found = [outcome for check in CHECKS[request.cause] for outcome in check(request, evidence)]
    waits = [each for each in found if isinstance(each, Wait)]
    objections = [each for each in found if isinstance(each, Objection)]
    if keep := next((each for each in found if isinstance(each, Keep)), None):
        return keep
    if request.needs_findings and evidence.findings is None:
        return UNCHECKED
    # A replacement comes later in the same sync, which is no reason to keep a hold from the user.
    if missing := [wait for wait in waits if wait.reason.code != Code.REPLACEMENT]:
        return missing[0]
    if final := next((each for each in objections if not _is_approvable(request, each.reason)), None):
        is_direct = final.about is request.live
        return Keep(final.reason if is_direct else because(Code.TAKES, final.about.key, final.reason))
    if objections and not evidence.held.approves(held := _held_object(request, objections, evidence)):
        return Hold(held)
    if waits or not evidence.fresh:
        return waits[0] if waits else UNCONFIRMED
    if request.propagation == "Foreground" and evidence.is_in_the_way(request.live.key):
        request = replace(request, propagation="Background")  # or it would linger, and keep its port
    if request.propagation == "Foreground" and sees_to_its_apps(request.live):
        request = replace(request, propagation="Background")
    answer = evidence.held.answer_for(request.live.uid)
    return Permit(request, answer.user if answer else "")


def ours(request: Request, evidence: Evidence) -> Outcomes:
    live = request.live
    if request.cause in (Cause.PRUNE, Cause.APP_DELETION):
        if not live.belongs_to(evidence.instance) or (request.cause == Cause.PRUNE and not live.annotations.ordinary):
            is_others = live.tracked_by not in ("", evidence.instance)
            yield Keep(because(Code.OTHER_APP, live.tracked_by) if is_others else Reason(Code.UNTRACKED))
        return
    if live.tracked_by != evidence.instance:
        exists = bool(live.tracked_by) and evidence.app_exists(live.tracked_by)
        if isinstance(exists, Unknown):
            yield Wait(because(Code.UNKNOWN, f"the other apps cannot be seen: {exists.reason}"))
        elif exists:
            yield Keep(because(Code.OTHER_APP, live.tracked_by))
        elif not (request.is_for_hook and live.annotations.hook):  # such as one that Helm or a deleted app left
            yield Objection(Reason(Code.UNTRACKED), live)
    # A suspended Job has no Pods, and nothing says that it will ever have any.
    is_running = live.health_failed or (live.health and live.health.status == HealthStatus.PROGRESSING)
    if request.cause == Cause.HOOK_REPLACEMENT and live.annotations.hook and is_running and not holds_data(live.key):
        yield Wait(Reason(Code.HOOK_RUNNING))


def of_the_set(request: Request, evidence: Evidence) -> Outcomes:
    if evidence.findings is None or (removal := evidence.findings.removal) is None:
        yield UNCHECKED
    elif (member := removal.members.get(request.live.key.name)) is None or member.uid != request.live.uid:
        yield Keep(Reason(Code.UNTRACKED))


def not_marked(request: Request, evidence: Evidence) -> Outcomes:
    live, cause = request.live, request.cause
    if (answer := evidence.held.answer_for(live.uid)) and answer.action == Action.KEEP:
        yield Keep(because(Code.RELEASED, answer.user), disown=True)
    if cause == Cause.APP_DELETION and live.key.group_kind == CRD:
        yield Keep(Reason(Code.CRD))
    # An app's options speak of what leaves it, which a recreated object does not.
    options = NO_OPTIONS if cause == Cause.RECREATE else evidence.options
    marks = {Cause.PRUNE: ("Prune",), Cause.RECREATE: ("Delete",)}.get(cause, ("Delete", "Prune"))
    stops = marks if cause == Cause.SET_REMOVAL else marks[:1]
    for annotations in (live.annotations, *evidence.annotations_in_git(live.key)):
        for reason in _marks(annotations, options, stops, confirms=marks):
            # Nothing on the object shows a mark that only an earlier commit has, so a person has to settle it.
            is_lasting = cause == Cause.APP_DELETION or (cause == Cause.PRUNE and annotations is live.annotations)
            if reason.code == Code.MARKED and is_lasting:
                yield Keep(reason)
            elif reason.code == Code.MARKED or not evidence.confirmed:
                yield Objection(reason, live)
    # The parent has been held for a live mark, but does not read its child's Git.
    if cause == Cause.APP_DELETION and evidence.is_child and not live.annotations.options.off("Prune"):
        if any(each.options.off("Prune") for each in evidence.annotations_in_git(live.key)):
            yield Objection(Reason(Code.PRUNE_DISABLED), live)
    if cause in (Cause.PRUNE, Cause.APP_DELETION):
        yield from (Objection(doubt, live) for doubt in evidence.doubts_about_marks(live))
    if cause == Cause.APP_DELETION and evidence.findings:
        yield from _out_of_reach(live, evidence, evidence.findings)


def _marks(
    annotations: SyncAnnotations, app_options: Options, stops: Sequence[str], confirms: Sequence[str]
) -> Iterator[Reason]:
    options = annotations.options.over(app_options)
    if annotations.helm_keep:
        yield because(Code.MARKED, HELM_KEEP)
    yield from (because(Code.MARKED, f"{name}=false") for name in stops if options.off(name))
    yield from (because(Code.CONFIRM, name) for name in confirms if options.get(name) == "confirm")


def mark_against_pruning(annotations: SyncAnnotations, app_options: Options) -> str:
    """The mark for which no prune of this object is even asked for, or ""."""
    return next((reason.args[0] for reason in _marks(annotations, app_options, ("Prune",), ())), "")


def outlives_its_app(annotations: SyncAnnotations, app_options: Options) -> bool:
    return any(_marks(annotations, app_options, ("Delete",), ()))


def _out_of_reach(live: Live, evidence: Evidence, findings: Findings) -> Outcomes:
    others = () if isinstance(findings.others, Unknown) else findings.others
    own = findings.newest.problem if findings.newest.unavailable else ""
    if outage := own or next((each.outage for each in others if each.outage), ""):
        yield Objection(because(Code.NO_RENDER, outage), live)
    if findings.newest.renders or evidence.desired or evidence.confirmed:
        return
    # With no render, the status says what Git had. Any hold sets that field too, so then the hold says it.
    held, entry = evidence.held.by_uid.get(live.uid), evidence.listed.get(live.key, {})
    if Code.CONFIRM in held.codes if held else entry.get("requiresDeletionConfirmation"):
        yield Objection(because(Code.CONFIRM, "Delete"), live)


def still_unwanted(request: Request, evidence: Evidence) -> Outcomes:
    live, findings = request.live, evidence.findings
    if evidence.scope and not evidence.scope.pruning:
        yield Keep(Reason(Code.PRUNING_OFF))
    if findings is None:
        return
    if request.cause == Cause.PRUNE:
        if evidence.is_wanted(live.key):
            yield Keep(Reason(Code.WANTED))
        elif findings.newest.unavailable:
            yield Wait(because(Code.UNKNOWN, f"the repository cannot be reached: {findings.newest.problem}"))
        elif findings.newest.problem:
            yield Keep(because(Code.NEWEST_FAILS, findings.newest.problem))
    if isinstance(findings.others, Unknown):
        yield Wait(because(Code.UNKNOWN, findings.others.reason))
    elif new_owner := evidence.wanted_elsewhere.get(live.key):
        yield Keep(because(Code.WANTED_BY, new_owner.placement.instance), disown=True, new_owner=new_owner.placement)
    else:
        yield from _moved_to_broken_app(live, request, evidence, findings)
    if live.key.group_kind == APP_PROJECT:
        yield from _users_of_project(request, evidence, findings)


def _moved_to_broken_app(live: Live, request: Request, evidence: Evidence, findings: Findings) -> Outcomes:
    """A failure that came with the same commits doubts the whole sync. Any other holds what that app may want."""
    is_prune, held = request.cause == Cause.PRUNE, evidence.held.by_uid.get(live.uid)
    may_stop_sync = is_prune and live is request.live and not (held and held.has_left_git)
    for other in () if isinstance(findings.others, Unknown) else findings.others:
        if (failure := other.failure) is None or (is_prune and failure.app in evidence.going):
            continue
        if failure.is_new and may_stop_sync:
            yield Objection(because(Code.OTHER_FAILS, other.placement.instance, failure.problem), live)
        elif failure.may_want(live.key) or (failure.is_new and not is_prune):
            yield Objection(because(Code.MAY_HAVE_MOVED, other.placement.instance, failure.problem), live)


def _users_of_project(request: Request, evidence: Evidence, findings: Findings) -> Outcomes:
    held = {each.key for each in evidence.held.waiting}
    for key, app in findings.apps.items():
        goes_too = (key in evidence.going and key not in held) or (
            request.cause == Cause.APP_DELETION and key == evidence.itself
        )
        if app.project == request.live.key and not goes_too:
            yield _used_by(request, evidence, key.name, "its project", leaving=app.leaving)


def _used_by(request: Request, evidence: Evidence, app: str, use: object, *, leaving: bool) -> Wait | Objection:
    """An app that is being deleted may have hooks to run, or objects to keep. Two may wait for each other."""
    if leaving and request.cause == Cause.APP_DELETION and not evidence.overdue:
        return Wait(because(Code.APP_LEAVING, app))
    return Objection(because(Code.IN_USE, app, use), request.live)


def explained_by_git(request: Request, evidence: Evidence) -> Outcomes:
    live, scope = request.live, evidence.scope
    verification = evidence.findings.verification if evidence.findings else None
    if verification is None or scope is None:
        yield UNCHECKED
    elif isinstance(verification.second, str):
        yield Wait(because(Code.UNKNOWN, f"a second render, which must agree, failed: {verification.second}"))
    elif verification.second.mentions(live.key):
        yield Keep(because(Code.DISPROVED, live.key))
    else:
        if not verification.renders_agree:
            yield Objection(Reason(Code.RENDERS_DIFFER), live)
        if not (live.uid in evidence.held.by_uid and evidence.held.by_uid[live.uid].is_explained):
            yield from (
                Objection(doubt, live) for doubt in verification.doubts(live.key, allow_empty=scope.allow_empty)
            )


def no_longer_generated(request: Request, evidence: Evidence) -> Outcomes:
    live, removal = request.live, evidence.findings.removal if evidence.findings else None
    if removal is None:
        return  # a person has deleted the app, or a set has had a permit to
    doubts = removal.doubts(live.key.name if request.cause == Cause.SET_REMOVAL else removal.deleted_app)
    # Once held for size it stays so, or approving a few would let the rest through.
    earlier = evidence.held.by_uid[live.uid].reasons if live.uid in evidence.held.by_uid else ()
    if evidence.held.unlisted and not earlier:
        earlier = evidence.held.objects[-1].reasons  # it may be among those that did not fit
    reasons = {each.code: each for each in earlier if each.code in SIZE} | {each.code: each for each in doubts}
    yield from (Objection(reason, live) for reason in reasons.values())


def replacement_first(request: Request, evidence: Evidence) -> Outcomes:
    own = request.live.key
    if evidence.findings is None or evidence.is_in_the_way(own):
        return  # its replacement can only be created once it has gone
    if request.cause == Cause.PRUNE and (user := evidence.findings.users.get(own)):
        yield Wait(because(Code.REPLACEMENT, user, "until it is, it needs this object"))
    for key, refusal in evidence.findings.refusals.items():
        reason = because(Code.REPLACEMENT, key, refusal.message)
        if request.cause == Cause.PRUNE:
            yield Wait(reason)
        elif key == own:
            yield Wait(reason) if refusal.transient else Keep(reason)


def nothing_taken_along(request: Request, evidence: Evidence) -> Outcomes:
    live, findings = request.live, evidence.findings
    if findings is None or not request.needs_findings:
        return
    if (cascade := findings.cascades.get(live.uid)) is None:
        yield UNCHECKED
        return
    # Of an owner's dependents, only claims are reported as forbidden, and a person has asked for those to go.
    takes_only_data = _data_is_given_up(request, evidence) and live.key.group_kind != NAMESPACE
    for problem, forbidden in cascade.failures:
        if not forbidden and not evidence.overdue:
            yield Wait(because(Code.UNLISTED, problem))
        elif not (forbidden and takes_only_data):
            yield Objection(because(Code.UNLISTED, problem), live)
    for each in cascade.descendants:
        yield from _spare(each, request, evidence, findings)
    if live.key.group_kind in (NAMESPACE, CRD):
        yield from _needed_by_renders(request, evidence, findings)


def _spare(descendant: Descendant, request: Request, evidence: Evidence, findings: Findings) -> Outcomes:
    """The checks above, for an object that would go along."""
    live, is_app_deletion = descendant.live, request.cause == Cause.APP_DELETION
    # Whoever deletes an app asks for all in its Namespaces to go.
    may_be_untracked = descendant.has_owner or is_app_deletion
    if descendant.child_options is not None:
        yield from () if is_app_deletion else _spare_in_child(descendant, descendant.child_options, evidence)
        return
    is_ours = live.tracked_by == evidence.instance
    names = ("Delete",) if is_app_deletion else ("Prune", "Delete")
    for annotations in (live.annotations, *evidence.annotations_in_git(live.key)):
        for reason in _marks(annotations, evidence.options if is_ours else NO_OPTIONS, names, ("Prune", "Delete")):
            if reason.code == Code.MARKED or not (is_ours and evidence.confirmed):
                yield Objection(reason, live)
    # An app's deletion is held for that object itself, and then for all.
    yield from (Objection(doubt, live) for doubt in (() if is_app_deletion else evidence.doubts_about_marks(live)))
    if (answer := evidence.held.answer_for(live.uid)) and answer.action == Action.KEEP:
        yield Objection(because(Code.RELEASED, answer.user), live)
    if is_ours and request.cause == Cause.PRUNE:
        yield from _moved_to_broken_app(live, request, evidence, findings)
    if not is_ours:
        yield from _someone_elses(live, request, evidence, findings, may_be_untracked)
    elif live.key == evidence.itself or (
        live.annotations.ordinary and not is_app_deletion and (request.is_for_hook or evidence.is_wanted(live.key))
    ):
        yield Objection(Reason(Code.WANTED), live)


def _spare_in_child(descendant: Descendant, child_options: Options, evidence: Evidence) -> Outcomes:
    """The child app's own deletion honours the other marks, and other apps."""
    live = descendant.live
    if live.annotations.options.over(child_options).off("Prune"):
        yield Objection(because(Code.MARKED, "Prune=false"), live)
    if not live.tracked_by and not descendant.has_owner:
        yield Objection(Reason(Code.UNTRACKED), live)
    if live.tracked_by == evidence.instance and evidence.is_wanted(live.key):  # the app is its own child
        yield Objection(Reason(Code.WANTED), live)


def _someone_elses(
    live: Live, request: Request, evidence: Evidence, findings: Findings, may_be_untracked: bool
) -> Outcomes:
    others = () if isinstance(findings.others, Unknown) else findings.others
    is_leaving = any(other.leaving and other.placement.instance == live.tracked_by for other in others)
    if live.tracked_by and evidence.app_exists(live.tracked_by):
        if is_leaving:
            yield _used_by(request, evidence, live.tracked_by, live.key, leaving=True)
        else:
            yield Objection(because(Code.OTHER_APP, live.tracked_by), live)
    elif live.key.group_kind == APPLICATION or not may_be_untracked:
        if live.key.group_kind != APPLICATION or request.live.key.group_kind in (NAMESPACE, CRD):
            yield Objection(Reason(Code.UNTRACKED), live)


def _needed_by_renders(request: Request, evidence: Evidence, findings: Findings) -> Outcomes:
    """Objects that are not there yet would find no Namespace, or no kind."""
    container = request.live.key

    def inside(keys: Iterable[ObjectKey]) -> ObjectKey | None:
        if container.group_kind == NAMESPACE:
            return min((key for key in keys if key.namespace == container.name), default=None)
        kinds = {each.live.key.group_kind for each in evidence.descendants(request.live) if not each.has_owner}
        return min((key for key in keys if key.group_kind in kinds), default=None)

    if request.cause != Cause.APP_DELETION:
        renders = filter(None, (evidence.desired, *findings.newest.renders))
        if wanted := inside(key for render in renders for key in render.resources):
            yield Objection(because(Code.IN_USE, evidence.instance, wanted), request.live)
    if isinstance(findings.others, Unknown):
        yield Wait(because(Code.UNKNOWN, findings.others.reason))
        return
    for other in findings.others:
        is_destination = not other.wants and container == ObjectKey(*NAMESPACE, "", other.placement.namespace)
        if use := inside(other.wants) or ("its destination" if is_destination else ""):
            yield _used_by(request, evidence, other.placement.instance, use, leaving=other.leaving)


def _data_is_given_up(request: Request, evidence: Evidence) -> bool:
    """Whether a person has asked for all of the app to go."""
    return request.cause == Cause.APP_DELETION and not evidence.generated


def no_data(request: Request, evidence: Evidence) -> Outcomes:
    if _data_is_given_up(request, evidence):
        return
    if request.cause == Cause.HOOK_CLEANUP and not request.predates_sync:
        return  # scratch space that this sync made
    for live, _, child_options in (Descendant(request.live, False, None), *evidence.descendants(request.live)):
        is_guarded = evidence.is_guarded(request.live) and evidence.is_guarded(live, child_options)
        if holds_data(live.key) and (is_guarded or live.annotations.options.on("PruneGuard")):
            yield Objection(Reason(Code.DATA), live)


def size(request: Request, evidence: Evidence) -> Outcomes:
    live = request.live
    if not evidence.is_guarded(live):
        return
    lost = (live, *(each.live for each in evidence.descendants(live)))
    found = [evidence.shrink, evidence.many_apps if any(map(is_cascading_app, lost)) else None]
    # Once held for size it stays so, or approving a few would let the rest through.
    held = evidence.held
    earlier = [held.by_uid[each.uid] for each in lost if each.uid in held.by_uid]
    if held.unlisted and not earlier:
        earlier = [held.objects[-1]]  # it may be among those that did not fit
    reasons = {reason.code: reason for each in earlier for reason in each.reasons if reason.code in SIZE}
    yield from (Objection(reason, live) for reason in (reasons | {r.code: r for r in found if r}).values())


CHECKS: dict[Cause, tuple[Callable[[Request, Evidence], Outcomes], ...]] = {
    Cause.PRUNE: (
        ours,
        not_marked,
        still_unwanted,
        explained_by_git,
        replacement_first,
        nothing_taken_along,
        no_data,
        size,
    ),
    Cause.RECREATE: (ours, not_marked, replacement_first, nothing_taken_along, no_data),
    Cause.HOOK_REPLACEMENT: (ours, nothing_taken_along, no_data),
    Cause.HOOK_CLEANUP: (ours, nothing_taken_along, no_data),
    Cause.APP_DELETION: (ours, not_marked, still_unwanted, no_longer_generated, nothing_taken_along, no_data),
    Cause.SET_REMOVAL: (of_the_set, not_marked, no_longer_generated),
    Cause.SET_DELETION: (of_the_set,),
}


def _is_approvable(request: Request, reason: Reason) -> bool:
    """Otherwise the object just stays: a hook is applied over, and an app goes without it."""
    if request.cause == Cause.APP_DELETION:
        may_be_data = reason.code == Code.UNLISTED and request.live.key.group_kind != NAMESPACE
        unreadable = (Code.NO_RENDER, Code.BROKEN_COMMIT, Code.MAY_HAVE_MOVED)
        marks = (Code.PRUNE_DISABLED, *UNSETTLED_HISTORY)
        return may_be_data or reason.code in (*unreadable, *marks, Code.DATA, *SET_DOUBTS, *SIZE)
    return not request.is_for_hook


def _held_object(request: Request, objections: Sequence[Objection], evidence: Evidence) -> HeldObject:
    live = request.live
    reasons: dict[str, dict[Reason, None]] = {}
    for reason, about in objections:
        reasons.setdefault(about.uid, {})[reason] = None
    taken = (each.live for each in evidence.descendants(live))
    takes = [Taken(each.key, each.uid, tuple(reasons.get(each.uid, ()))) for each in taken]
    takes.sort(key=lambda each: (not holds_data(each.key), not each.reasons, each.key))
    more = [because(Code.MORE, len(takes) - _MOST_TAKEN)] if len(takes) > _MOST_TAKEN else []
    manifest = evidence.desired.manifests.get(live.key) if evidence.desired else None
    digest = digest_of(manifest, evidence.options) if manifest and request.cause == Cause.RECREATE else ""
    if unlisted := [(each.uid, reason.code.value) for each in takes[_MOST_TAKEN:] for reason in each.reasons]:
        digest += hashlib.sha256(repr(sorted(unlisted)).encode()).hexdigest()[:16]
    own = (*list(reasons.get(live.uid, ()))[:10], *more)
    return HeldObject(live.key, live.uid, request.cause, own, tuple(takes[:_MOST_TAKEN]), digest)


def digest_of(manifest: Manifest, options: Options) -> str:
    """A recreate is held for one manifest under one PruneGuard option."""
    return hashlib.sha256(manifest.body + options.get("PruneGuard").encode()).hexdigest()[:16]


def is_unconfirmed(verdict: Verdict) -> bool:
    """Whether a verdict from evidence that is not fresh calls for a write, and so for a last check."""
    return verdict == UNCONFIRMED or (isinstance(verdict, Keep) and verdict.disown)


class Review(NamedTuple):
    verdicts: Mapping[tuple[Cause, str], Verdict]  # by the id of the request
    held: HeldSet


def review(requests: Sequence[Request], evidence: Evidence, now: float, approved_at: float | None) -> Review:
    """Authorizes each request, and brings the held set up to date."""
    verdicts = {request.id: authorize(request, evidence) for request in requests}
    kept = {uid for (_, uid), verdict in verdicts.items() if isinstance(verdict, Keep) and not verdict.disown}
    held = evidence.held.where(lambda each: each.uid not in kept)
    # A held prune is checked again apart from its sync. For an app's deletion, this is the only check.
    free = {uid for (cause, uid), verdict in verdicts.items() if cause == Cause.APP_DELETION and verdict == UNCONFIRMED}
    if ended := {each.uid for each in held.waiting} & free:
        held = held.changing(lambda each: each.without_reasons() if each.uid in ended else each)
    if found := [verdict.held for verdict in verdicts.values() if isinstance(verdict, Hold)]:
        held = held.including(found, now, approved_at)
        explained = (each for each in found if each.key in held.explained)
        marks = (LastMarks(each.key, each.uid, marks_in(evidence.annotations_in_git(each.key))) for each in explained)
        held = held.with_last_marks([*held.last_marks, *(each for each in marks if each.marks)])
        if len(held.answered) < len(evidence.held.answered):  # the set has grown, so no approval counts
            return review(requests, replace(evidence, held=held), now, approved_at)
    return Review(verdicts, held)


def hold_message(held: HeldObject) -> str:
    return f"held, because {next(held.sentences())}"
