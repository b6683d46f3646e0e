"""What the API takes and gives, beside the types of `explain.results`."""

import msgspec

from reconciler.explain.actions import SyncChoice
from reconciler.explain.results import AppSummary, HistoryEntry, Hold, Ref, SetSummary, Timeline
from reconciler.model.application import Part
from reconciler.model.objects import Obj
from reconciler.model.pause import LONGEST_REASON, Pause


class Problem(Part, frozen=True, tag="problem"):
    """Why a request failed, or why a stream ends."""

    status: int
    error: str


class Session(Part, frozen=True):
    user: str
    namespace: str
    shadow: bool
    version: str


class AppList(Part, frozen=True):
    applications: tuple[AppSummary, ...]


class Refusals(Part, frozen=True):
    """For each right, why this user would be refused. It is empty if they have it."""

    sync: str
    approve: str
    log: str


class AppDetail(Part, frozen=True, tag="application"):
    """An app as its status has it. `readOnly` says why this user can take no action at all, or is empty."""

    summary: AppSummary
    timeline: Timeline | None
    history: tuple[HistoryEntry, ...]
    hold: Hold | None
    read_only: str
    refusals: Refusals


class Written(AppDetail, frozen=True):
    """The app after an action. `object` is the Application as it was written."""

    object: Obj


class SetList(Part, frozen=True):
    application_sets: tuple[SetSummary, ...]


class SetRefusals(Part, frozen=True):
    """As `Refusals`."""

    sync: str
    approve: str


class SetDetail(Part, frozen=True):
    summary: SetSummary
    hold: Hold | None
    refusals: SetRefusals


class WrittenSet(Part, frozen=True):
    """`object` is the ApplicationSet as it was written."""

    object: Obj


class ObjectChanges(Part, frozen=True, tag="objects"):
    """As `Changes`, with the Applications themselves."""

    changed: tuple[msgspec.Raw, ...]
    removed: tuple[str, ...]
    complete: bool


class Changes(Part, frozen=True, tag="changes"):
    """`removed` holds NAMESPACE/NAME. `complete` is set once every app has been sent."""

    changed: tuple[AppSummary, ...]
    removed: tuple[str, ...]
    complete: bool


class Heartbeat(Part, frozen=True, tag="heartbeat"):
    """Nothing has changed."""


# Unknown fields are refused, or a misspelt `dryRun` would be a real sync.
class SyncRequest(SyncChoice, frozen=True, forbid_unknown_fields=True):
    """`revisions` holds one for each source. With `resources`, only those are synced, and no hooks run.

    `specDigest` and `shownRevisions` are from the summary that the user saw. If they have changed, nothing is synced.
    """

    def __post_init__(self) -> None:
        if not all(ref.kind and ref.name for ref in self.resources):
            raise ValueError("each of `resources` needs a kind and a name")


class RefreshRequest(Part, frozen=True, forbid_unknown_fields=True):
    hard: bool = False


class TerminateRequest(Part, frozen=True, forbid_unknown_fields=True):
    """`operationId` is from the summary that the user saw. No other operation is terminated."""

    operation_id: str = ""


class RollbackRequest(Part, frozen=True, forbid_unknown_fields=True):
    """`id` is that of an entry of the history. `specDigest` and the entry's `shownRevisions` must be current.

    An app with auto-sync is paused too, with `reason`.
    """

    id: int
    prune: bool = False
    spec_digest: str = ""
    shown_revisions: tuple[str, ...] = ()
    reason: str = ""

    def __post_init__(self) -> None:
        _check_reason(self.reason)


class PauseRequest(Part, frozen=True, forbid_unknown_fields=True):
    reason: str

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a pause needs a reason")
        _check_reason(self.reason)


def _check_reason(reason: str) -> None:
    if len(reason.encode()) > LONGEST_REASON:
        raise ValueError(f"the reason is longer than {LONGEST_REASON} bytes")


class ResumeRequest(Part, frozen=True, forbid_unknown_fields=True):
    """`shown` is the `pause` of the summary that the user saw. No other pause is ended."""

    shown: Pause | None = None


class ApproveRequest(Part, frozen=True, forbid_unknown_fields=True):
    """`shown` is the `awaitingApproval` that the user saw. If that or `specDigest` has changed, nothing is approved.

    With `resources`, the answer is only for those. With `keep`, they stay and are released from the app.
    """

    shown: str
    resources: tuple[Ref, ...] = ()
    keep: bool = False
    spec_digest: str = ""
