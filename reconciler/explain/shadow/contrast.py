"""Sets the status that Lockstep would write against the one that Argo CD wrote. Pure."""

from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import zip_longest

from reconciler.explain.shadow.report import Difference, Unproven, Verdict
from reconciler.explain.summary import is_operating
from reconciler.model.application import Application, Sources, listed_key
from reconciler.model.conditions import ConditionType, clip, messages_of, some_of
from reconciler.model.objects import Obj, ObjectKey, dig
from reconciler.sync.comparison import OUT_OF_SYNC, UNKNOWN

Fields = Mapping[ObjectKey, Sequence[str]]  # for each object, the paths that seem to differ from Git

_NOTHING = "nothing"


def sync_of(app: Application) -> str:
    return dig(app.status, "sync", "status") or ""


def health_of(holder: Obj) -> str:
    return dig(holder, "health", "status") or ""


def why_incomparable(theirs: Application) -> str:
    """Why Argo CD's status is about to change in any case, or ""."""
    if is_operating(theirs):
        return "Argo CD is in the middle of an operation"
    if theirs.deleted_at is not None:
        return "it is being deleted"
    if not sync_of(theirs):
        return "Argo CD has written no status yet"
    if theirs.refresh_request:
        return "Argo CD has yet to answer a refresh request"
    compared_to = dig(theirs.status, "sync", "comparedTo")
    spec = theirs.raw.get("spec")
    if sync_of(theirs) != UNKNOWN:
        if not Sources.within(compared_to).same_as(theirs.sources) or _place(compared_to) != _place(spec):
            return "Argo CD has yet to compare the present spec"
    return ""


def _place(holder: object) -> tuple[str, str]:
    cluster = dig(holder, "destination", "name") or dig(holder, "destination", "server")
    return cluster or "", dig(holder, "destination", "namespace") or ""


def entries_of(app: Application) -> dict[ObjectKey, Obj]:
    """Hooks, skipped objects and copies of tracking marks have no sync status, and play no part."""
    return {listed_key(entry): entry for entry in app.listed_resources if entry.get("status") and not entry.get("hook")}


def errors_of(app: Application) -> list[str]:
    kinds = ConditionType.INVALID_SPEC, ConditionType.COMPARISON
    return [message for kind in kinds for message in messages_of(app.status, kind)]


def unproven_objects(theirs: Application, keys: Set[ObjectKey], fields: Fields) -> tuple[Unproven, ...]:
    said = entries_of(theirs)
    return tuple(
        Unproven(str(key), said.get(key, {}).get("status", _NOTHING), tuple(fields.get(key, ())))
        for key in sorted(keys)
    )


def why_unproven(ours: Application, doubted: Set[ObjectKey], denied: Set[ObjectKey]) -> str:
    """Nothing if the cause is the usual one, which is that RBAC refuses the dry runs."""
    return "" if doubted <= denied else clip("; ".join(errors_of(ours)), 600)


def verdict_on(differences: Sequence[Difference], unproven: Sequence[Unproven]) -> Verdict:
    """An object that seems to differ from Git, and that Argo CD calls OutOfSync too, leaves no doubt."""
    if differences:
        return Verdict.DIFFERENT
    return Verdict.SAME if all(each.fields and each.argocd == OUT_OF_SYNC for each in unproven) else Verdict.UNPROVEN


def differences(
    theirs: Application, ours: Application, *, compared: bool, unproven: Set[ObjectKey], fields: Fields
) -> tuple[Difference, ...]:
    """`compared` says that Lockstep has a render, and so a list of resources of its own."""
    found = []
    mine, said = entries_of(ours), entries_of(theirs)
    in_doubt = {key for key, entry in mine.items() if entry["status"] == UNKNOWN}
    hinges_on_unproven = bool(unproven) and sync_of(ours) == UNKNOWN and in_doubt <= unproven
    if sync_of(theirs) != sync_of(ours) and not hinges_on_unproven:
        errors = errors_of(ours) if sync_of(ours) == UNKNOWN else errors_of(theirs)
        found.append(Difference("app", "sync", sync_of(theirs), sync_of(ours), clip("; ".join(errors), 600)))
    if not compared or sync_of(theirs) == UNKNOWN:
        return tuple(found)
    if health_of(theirs.status) != health_of(ours.status):
        found.append(Difference("app", "health", health_of(theirs.status), health_of(ours.status), _cause(ours)))
    found += _source_types(theirs, ours)
    for key in sorted(said.keys() | mine.keys()):
        found += _of_object(key, said.get(key, {}), mine.get(key, {}), key in unproven, fields.get(key, ()))
    return tuple(found)


def _cause(ours: Application) -> str:
    worst = health_of(ours.status)
    causes = (
        f"{key}: {message}"
        for key, entry in entries_of(ours).items()
        if health_of(entry) == worst and (message := dig(entry, "health", "message"))
    )
    return some_of(causes, 3) if worst != "Healthy" else ""


def _source_types(theirs: Application, ours: Application) -> Iterator[Difference]:
    said, mine = (app.status.get("sourceTypes") or [app.status.get("sourceType")] for app in (theirs, ours))
    for number, (their_type, our_type) in enumerate(zip_longest(said, mine), start=1):
        if their_type and our_type and their_type != our_type:
            hint = "no plugin under --plugins claims it" if their_type == "Plugin" else ""
            yield Difference(f"source {number}", "source type", their_type, our_type, hint)


def _of_object(key: ObjectKey, said: Obj, mine: Obj, unproven: bool, fields: Sequence[str]) -> Iterator[Difference]:
    if bool(said.get("requiresPruning")) != bool(mine.get("requiresPruning")):
        yield Difference(str(key), "prune", _standing(said), _standing(mine))
    elif said.get("status") != mine.get("status") and not (unproven and said):
        detail = f"in {some_of(fields)}" if fields else ""
        yield Difference(str(key), "sync", said.get("status", _NOTHING), mine.get("status", _NOTHING), detail)
    # By default Argo CD keeps the health of single objects out of the status.
    if mine and health_of(said) and health_of(said) != health_of(mine):
        message = dig(mine, "health", "message") or ""
        yield Difference(str(key), "health", health_of(said), health_of(mine) or "no check", message)


def _standing(entry: Obj) -> str:
    return "extra" if entry.get("requiresPruning") else "wanted" if entry else "not the app's"
