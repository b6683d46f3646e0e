"""Says what a change on the server means, in one line."""

from tests.simulation.cluster import outcome_of
from tests.simulation.kinds import APPLICATION, APPLICATION_SET, PVC
from tests.simulation.manifests import content_of
from tests.simulation.objects import (
    APPROVED,
    attempt_of,
    held_objects,
    is_hook,
    is_operating,
    operation_state,
    options_of,
    results_of,
    stamp_of,
    status_of,
    tracked_by,
)
from tests.simulation.server import annotations_of, finalizers_of, is_terminating, owners_of

_TOLD = ("DependencyWarning", "RolledBackWarning", "RolloutProgressing")


def _of_held(entry):
    reasons = "+".join(reason["code"] for reason in entry.get("reasons", ()))
    takes = " ".join(map(_of_held, entry.get("takes", ())))
    answer = entry.get("answer", {}).get("action")
    return f"{entry['key'][3]}({', '.join(filter(None, (reasons, takes and f'takes {takes}', answer)))})"


def _of_result(entry):
    state = "Skipped" if entry.get("status") == "PruneSkipped" else entry.get("hookPhase", "Pending")
    return f"{entry['name']}:{entry['syncPhase']}={state}"


class Narrator:
    def __init__(self):
        self._attempts = {}

    def describe(self, change):
        head = f"@{change.version} {change.actor}: {change.key}"
        if change.new is None:
            return f"{head} is gone"
        obj = change.new
        facts = ["created" * (change.old is None), "terminating" * is_terminating(obj)]
        facts += [tracked_by(obj) and f"of {tracked_by(obj)}", *sorted(options_of(obj))]
        facts += (
            self._of_app(change.old, obj) if change.key.kind in (APPLICATION, APPLICATION_SET) else self._of_object(obj)
        )
        return f"{head} " + ", ".join(filter(None, facts))

    def _number(self, attempt):
        """Attempts have random ids, which would make two replays differ."""
        return f"attempt {self._attempts.setdefault(attempt, len(self._attempts) + 1)}" if attempt else ""

    def _of_app(self, old, app):
        state, sync = operation_state(app), status_of(app).get("sync", {})
        facts = [
            sync and f"{sync.get('status')} with {sync.get('revision')}",
            f"requests {app['operation']['sync']}" if "operation" in app and not is_operating(old) else "",
            is_terminating(app) and status_of(app).get("health", {}).get("message"),
            APPROVED in annotations_of(app) and f"approved at {annotations_of(app)[APPROVED]}",
            *(each["type"] for each in status_of(app).get("conditions", ()) if each["type"].endswith("Error")),
            *(each["message"] for each in status_of(app).get("conditions", ()) if each["type"] in _TOLD),
            status_of(app).get("health", {}).get("status"),
            held_objects(app) and f"HOLDS {' '.join(map(_of_held, held_objects(app)))}",
        ]
        if state == operation_state(old):
            return facts
        results = " ".join(map(_of_result, results_of(app)))
        facts += [self._number(attempt_of(app)), state.get("syncResult", {}).get("revision")]
        return [*facts, state.get("phase"), state.get("message"), results and f"[{results}]"]

    def _of_object(self, obj):
        if obj["kind"] == "Pod":
            return [obj["status"]["phase"]]
        if obj["kind"] == "Lease":
            return [f"held by {obj['spec']['holderIdentity'].rpartition('_')[2] or 'nobody'}"]
        finalizers = [name.rpartition("/")[2] for name in finalizers_of(obj)]
        if is_hook(obj):
            attempt, _, phase = stamp_of(obj).partition("/")
            return [f"{phase} of {self._number(attempt)}", outcome_of(obj), *finalizers]
        status = str(obj.get("status", "")) if obj["kind"] in ("ReplicaSet", PVC) else ""
        return [
            f"content={content_of(obj)}",
            *(f"owned by {each['name']}" for each in owners_of(obj)),
            status,
            *finalizers,
        ]
