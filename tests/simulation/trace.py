"""Says what a change on the server means, in one line."""

from tests.simulation.cluster import outcome_of
from tests.simulation.git import content_of
from tests.simulation.oracles import attempt_of, is_kept, stamp_of
from tests.simulation.people import APP, NAMESPACE, is_hook, operation_state, results_of
from tests.simulation.server import finalizers_of, is_terminating


class Narrator:
    def __init__(self):
        self._attempts = {}

    def describe(self, change):
        head = f"@{change.version} {change.actor}: {change.key}"
        if change.new is None:
            return f"{head} is gone"
        obj = change.new
        facts = ["created" * (change.old is None), "terminating" * is_terminating(obj)]
        facts += self._of_app(obj) if change.key == APP else self._of_object(obj)
        return f"{head} " + ", ".join(filter(None, facts))

    def _number(self, attempt):
        """Attempts have random ids, which would make two replays differ."""
        return f"attempt {self._attempts.setdefault(attempt, len(self._attempts) + 1)}" if attempt else ""

    def _of_app(self, app):
        state = operation_state(app)
        results = " ".join(f"{r['name']}:{r['syncPhase']}={r.get('hookPhase', 'Pending')}" for r in results_of(app))
        return [
            app.get("status", {}).get("sync", {}).get("status"),
            f"requests {app['operation']['sync']}" if "operation" in app and not state else "",
            self._number(attempt_of(app)),
            state.get("syncResult", {}).get("revision"),
            state.get("phase"),
            state.get("message"),
            results and f"[{results}]",
        ]

    def _of_object(self, obj):
        if obj["kind"] == "Pod":
            return [obj["status"]["phase"]]
        finalizers = [name.rpartition("/")[2] for name in finalizers_of(obj)]
        if is_hook(obj):
            attempt, _, phase = stamp_of(obj).partition("/")
            return [f"{phase} of {self._number(attempt)}", outcome_of(obj), *finalizers]
        if obj["metadata"]["namespace"] != NAMESPACE:
            return []
        return [
            f"content={content_of(obj)}",
            "not to be pruned" * is_kept(obj),
            str(obj.get("status", "")),
            *finalizers,
        ]
