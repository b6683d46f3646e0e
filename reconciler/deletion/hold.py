"""The deletions that wait for a person's answer, as they are stored in the Application.

An answer is stored inside the entry that it is about, so it counts for exactly what was shown. If the set grows, every
approval is dropped. The set is in a condition, because clients replace `operationState` and an ApplicationSet
controller rewrites annotations.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from enum import StrEnum
from functools import cached_property
from itertools import accumulate, takewhile

import msgspec
from msgspec.structs import replace

from reconciler.deletion.reasons import BROKEN_APP, GENERAL, RENDER_DOUBTS, UNSETTLED_HISTORY, Code, Reason
from reconciler.model.annotations import SyncAnnotations
from reconciler.model.application import DELETION_APPROVED, AppKey, Application, command_for
from reconciler.model.application_set import ApplicationSet
from reconciler.model.conditions import Condition, ConditionType, messages_of, some_of, with_conditions
from reconciler.model.objects import NAMESPACE, Obj, ObjectKey
from reconciler.model.options import Options

_BUDGET = 200_000  # bytes, of the 1.5 MiB that etcd allows an Application
_MOST_NAMED = 30  # in a sentence
HELM_KEEP = "helm.sh/resource-policy: keep"
BY_ANNOTATION = "the deletion-approved annotation"


class Cause(StrEnum):
    PRUNE = "Prune"
    RECREATE = "Recreate"
    HOOK_REPLACEMENT = "HookReplacement"
    HOOK_CLEANUP = "HookCleanup"
    APP_DELETION = "AppDeletion"
    SET_REMOVAL = "SetRemoval"
    SET_DELETION = "SetDeletion"


class Action(StrEnum):
    DELETE = "Delete"
    KEEP = "Keep"


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    action: Action
    user: str
    recorded: bool = False  # the controller has logged it


class Taken(msgspec.Struct, frozen=True, omit_defaults=True):
    """An object that would go with a held one."""

    key: ObjectKey
    uid: str
    reasons: tuple[Reason, ...] = ()


class HeldObject(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    key: ObjectKey
    uid: str
    cause: Cause
    reasons: tuple[Reason, ...] = ()
    takes: tuple[Taken, ...] = ()
    digest: str = ""  # digests of what a recreate would create, and of the objections beyond `takes`
    answer: Answer | None = None

    @cached_property
    def codes(self) -> frozenset[Code]:
        taken = (reason.code for each in self.takes for reason in each.reasons)
        return frozenset((*(reason.code for reason in self.reasons), *taken))

    @cached_property
    def _shown(self) -> frozenset[tuple[str, str]]:
        parts: Sequence[HeldObject | Taken] = (self, *self.takes)
        codes = ((part.uid, reason.code.value) for part in parts for reason in part.reasons)
        return frozenset((*codes, *((part.uid, "") for part in parts), (self.cause.value, self.digest)))

    def shows(self, other: "HeldObject") -> bool:
        """Whether a person who saw this entry saw all that the other has."""
        return other._shown <= self._shown

    @property
    def is_waiting(self) -> bool:
        """An entry with no reason left is no longer held. It stays listed until it is pruned."""
        return bool(self.codes) and self.answer is None

    @property
    def is_kept(self) -> bool:
        return self.answer is not None and self.answer.action == Action.KEEP

    @property
    def doubts_render(self) -> bool:
        return not self.codes.isdisjoint(RENDER_DOUBTS)

    @property
    def blocks_sync(self) -> bool:
        """Any other hold leaves just this object, and lets the sync go on."""
        return self.doubts_render or (self.cause == Cause.PRUNE and any(r.code == Code.CONFIRM for r in self.reasons))

    @property
    def has_left_git(self) -> bool:
        return self.cause == Cause.PRUNE and not self.doubts_render

    @property
    def is_explained(self) -> bool:
        """Whether all is known about its removal from Git, so that the baseline may move past that commit."""
        return self.has_left_git and not any(each.code in UNSETTLED_HISTORY for each in self.reasons)

    @property
    def danger(self) -> int:
        """Lowest for the most dangerous."""
        if Code.DATA in self.codes:
            return 0
        if self.takes or self.key.group_kind == NAMESPACE:
            return 1
        return 2 if self.codes - GENERAL else 3

    def without_reasons(self) -> "HeldObject":
        return replace(self, reasons=(), takes=())

    def when_app_goes(self) -> "HeldObject":
        """Of the reasons against a prune, a possible move counts when the app goes too, and may not be found again."""
        if self.cause != Cause.PRUNE or not self.is_waiting or self.codes.isdisjoint(BROKEN_APP):
            return self

        def moves(reasons: Iterable[Reason]) -> tuple[Reason, ...]:
            return tuple(Reason(Code.MAY_HAVE_MOVED, each.args) for each in reasons if each.code in BROKEN_APP)

        takes = tuple(replace(each, reasons=moves(each.reasons)) for each in self.takes)
        return HeldObject(self.key, self.uid, Cause.APP_DELETION, moves(self.reasons), takes)

    def sentences(self) -> Iterator[str]:
        for reason in self.reasons:
            yield str(reason) if reason.code in GENERAL else f"{self.key} would be deleted, and {reason}"
        for taken in self.takes:
            yield from (f"deleting {self.key} would delete {taken.key}, and {reason}" for reason in taken.reasons)


class LastMarks(msgspec.Struct, frozen=True):
    """What an object had when it left Git. They outlast its hold, since the baseline has moved past that commit."""

    key: ObjectKey
    uid: str
    marks: tuple[str, ...]


class HeldSet(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", dict=True):
    since: float = 0
    objects: tuple[HeldObject, ...] = ()  # the most dangerous first
    unlisted: int = 0  # held too, and offered once there is room
    spent_approval: float | None = None  # the value of the annotation that is not for this set
    sync: Obj = {}  # what the sync that carries out an answer takes over from the one that was held
    last_marks: tuple[LastMarks, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.objects)

    @cached_property
    def by_uid(self) -> Mapping[str, HeldObject]:
        return {each.uid: each for each in self.objects}

    @cached_property
    def waiting(self) -> Sequence[HeldObject]:
        return [each for each in self.objects if each.is_waiting]

    @cached_property
    def answered(self) -> Sequence[HeldObject]:
        return [each for each in self.objects if each.answer]

    @cached_property
    def explained(self) -> frozenset[ObjectKey]:
        return frozenset(each.key for each in self.objects if each.is_explained)

    @cached_property
    def annotations_in_git(self) -> Mapping[ObjectKey, Sequence[SyncAnnotations]]:
        return {each.key: list(map(_annotations_with, each.marks)) for each in self.last_marks}

    @property
    def stops_sync(self) -> bool:
        """Once a person has answered for some objects, the render is no longer in doubt."""
        return any(each.doubts_render for each in self.objects) and not any(
            each.doubts_render for each in self.answered
        )

    def by_broken_app(self) -> Mapping[str, Set[ObjectKey]]:
        """The objects that may have moved to each."""
        found: dict[str, set[ObjectKey]] = {}
        reasons = [(each.key, each.reasons) for each in self.objects]
        reasons += [(taken.key, taken.reasons) for each in self.objects for taken in each.takes]
        for key, its_reasons in reasons:
            for reason in its_reasons:
                if reason.code in BROKEN_APP and reason.args:
                    found.setdefault(reason.args[0], set()).add(key)
        return found

    def answer_for(self, uid: str) -> Answer | None:
        return self.by_uid[uid].answer if uid in self.by_uid else None

    def approves(self, held: HeldObject) -> bool:
        answer = self.answer_for(held.uid)
        return answer is not None and answer.action == Action.DELETE and self.by_uid[held.uid].shows(held)

    def where(self, keep: Callable[[HeldObject], bool]) -> "HeldSet":
        objects = tuple(filter(keep, self.objects))
        if len(objects) == len(self.objects):
            return self
        return replace(self, objects=objects) if objects else self.ended()

    def ended(self) -> "HeldSet":
        return HeldSet(last_marks=self.last_marks)

    def with_last_marks(self, found: Iterable[LastMarks]) -> "HeldSet":
        """Of two for one object, the later counts."""
        last_marks = tuple({each.key: each for each in found}.values())
        return self if last_marks == self.last_marks else replace(self, last_marks=last_marks)

    def changing(self, change: Callable[[HeldObject], HeldObject]) -> "HeldSet":
        return replace(self, objects=tuple(map(change, self.objects)))

    def with_answer(self, answer: Answer | None, uids: Collection[str]) -> "HeldSet":
        return self.changing(lambda each: replace(each, answer=answer) if each.uid in uids else each)

    def with_answers_recorded(self) -> "HeldSet":
        return self.changing(lambda each: replace(each, answer=each.answer and replace(each.answer, recorded=True)))

    def with_annotation(self, approved_at: float | None) -> "HeldSet":
        """Takes up Argo CD's annotation, which has whole seconds and approves every object."""
        if not self or approved_at is None or approved_at == self.spent_approval or approved_at < int(self.since):
            return self
        approved = self.with_answer(Answer(Action.DELETE, BY_ANNOTATION), {each.uid for each in self.waiting})
        return replace(approved, spent_approval=approved_at)

    def including(self, found: Iterable[HeldObject], now: float, approved_at: float | None) -> "HeldSet":
        """With these objects as they are held now. If any has more than was shown, nothing stays approved."""
        entries = {**self.by_uid, **{each.uid: each for each in found}}
        ordered = sorted(entries.values(), key=lambda each: (each.danger, each.key))
        sizes = accumulate(len(msgspec.json.encode(replace(each, answer=None))) for each in ordered)
        listed = ordered[: max(1, len(list(takewhile(lambda size: size <= _BUDGET, sizes))))]
        unlisted = len(ordered) - len(listed)
        if all(each.uid in self.by_uid and self.by_uid[each.uid].shows(each) for each in listed):
            return replace(self, objects=tuple(listed), unlisted=unlisted or self.unlisted)
        return HeldSet(
            now,
            tuple(each if each.is_kept else replace(each, answer=None) for each in listed),
            unlisted,
            approved_at,
            self.sync,
            self.last_marks,
        )

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(sentence for each in self.waiting for sentence in each.sentences()))

    @property
    def headline(self) -> str:
        reasons, count = self.reasons, len(self.waiting) + self.unlisted
        subject = "The sync is" if self.stops_sync else "A deletion is" if count == 1 else f"{count} deletions are"
        more = f"; and {len(reasons) - 3} more reasons" if len(reasons) > 3 else ""
        return f"{subject} held, because {'; and '.join(reasons[:3])}{more}."

    def describe(self, app: AppKey) -> str:
        """Empty if nothing waits. It changes whenever the set does."""
        if not self.waiting:
            return ""
        digest = hashlib.sha256(msgspec.json.encode(self.waiting)).hexdigest()[:12]
        return (
            f"{self.headline} To review, run `{command_for(app, 'approve')}`; to delete them all, set "
            f"{DELETION_APPROVED} to the present time. It would delete: "
            f"{some_of((each.key for each in self.waiting), _MOST_NAMED)} (set {digest})"
        )

    def conditions(self, app: AppKey) -> list[Condition]:
        said = (
            {ConditionType.HELD_SET: msgspec.json.encode(self).decode(), ConditionType.PRUNE_HELD: self.describe(app)}
            if self or self.last_marks
            else {}
        )
        return [Condition(kind, message) for kind, message in said.items() if message]


def marks_in(found: Sequence[SyncAnnotations]) -> tuple[str, ...]:
    options = {f"{name}={each.options.get(name)}" for each in found for name in ("Prune", "Delete")}
    marks = sorted(option for option in options if option.endswith(("=false", "=confirm")))
    return (*marks, HELM_KEEP) if any(each.helm_keep for each in found) else tuple(marks)


def _annotations_with(mark: str) -> SyncAnnotations:
    name, _, value = mark.partition("=")
    return SyncAnnotations(helm_keep=True) if mark == HELM_KEEP else SyncAnnotations(options=Options({name: value}))


def held_set_of(app: Application | ApplicationSet) -> HeldSet:
    """One that cannot be read approves nothing, and is found again by the next sync."""
    for stored in messages_of(app.status, ConditionType.HELD_SET):
        with suppress(msgspec.MsgspecError):
            return msgspec.json.decode(stored, type=HeldSet)
    return HeldSet()


def with_held_set(app: Application, held: HeldSet, now: float) -> Application:
    return with_conditions(app, {ConditionType.HELD_SET, ConditionType.PRUNE_HELD}, held.conditions(app.key), now)
