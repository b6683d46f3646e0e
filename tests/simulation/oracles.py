"""Checks each sync's order and record, as the server sees its writes. It shares no code with the controller."""

import math
from dataclasses import dataclass

from tests.simulation.cluster import TTL, is_running, outcome_of
from tests.simulation.deletion_oracle import APP_DELETION, HOOK, PRUNE, cause_of
from tests.simulation.kinds import APPLICATION, CRD, PVC, Key
from tests.simulation.manifests import content_of
from tests.simulation.objects import (
    HOOK_FINALIZER,
    STOPS_APP_DELETION,
    STOPS_PRUNE,
    app_key,
    attempt_of,
    cascades,
    is_hook,
    is_operating,
    is_selected,
    is_selective,
    name_of,
    operation_of,
    operation_state,
    options_of,
    results_of,
    saved_attempt,
    stamp_of,
    tracked_by,
    wave_of,
)
from tests.simulation.patches import APPLY
from tests.simulation.server import LOCKSTEP, finalizers_of, is_terminating, uid_of

_PHASES = ("PreSync", "Sync", "PostSync")
_PRUNE_LAST = (1, math.inf)
_THE_END = (len(_PHASES), 0)
_PRUNED_LAST = ("Namespace", CRD, PVC)
_POSTPONED = "to be pruned after its replacement"


def _is_healthy(obj):
    ready = {
        "ReplicaSet": {"observedGeneration": obj["metadata"]["generation"], "availableReplicas": 1},
        PVC: {"phase": "Bound"},
    }
    return not is_terminating(obj) and (obj["kind"] not in ready or obj.get("status") == ready[obj["kind"]])


def _skipped(app):
    return {Key.listed(each) for each in results_of(app) if each.get("status") == "PruneSkipped"}


def _runs_hooks(app):
    return not is_selective(app) and "syncStrategy" not in operation_of(app)["sync"]


def _is_stopping(app):
    state = operation_state(app)
    return state.get("phase") == "Terminating" or state.get("message", "").startswith("Operation terminated")


@dataclass
class _Run:
    outcome: str
    tampered: bool = False


class SyncOracles:
    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._git = world.git
        self._fail = world.fail
        self._runs = {}  # by stamp and the hook's name in Git
        self._written = {}  # by app and key: the version of its last write
        self._prunes = {}  # by attempt: the position of each
        self._postponed = {}  # by attempt and key: the number of takeovers until then, or None if it only may be
        self._unsaved = {}  # by attempt: what its next record has to excuse
        self._deleted = set()
        self._server.observers.append(self._observe)

    def _app_of(self, obj):
        return self._server.objects.get(app_key(tracked_by(obj)))

    def check_delete_request(self, key, options):
        guards, obj = options.get("preconditions", {}), self._server.objects.get(key)
        is_same = obj and uid_of(obj) == guards.get("uid")
        app = self._app_of(obj)
        is_clean_up = is_same and is_hook(obj) and (not is_operating(app) or stamp_of(obj).startswith(attempt_of(app)))
        if "uid" not in guards or (is_same and not is_clean_up and "resourceVersion" not in guards):
            self._fail("precondition", f"the DELETE of {key} has only {guards}")
        if guards.get("uid") in self._deleted:
            self._fail("one delete", f"{key} was deleted already")
        if is_same and is_hook(obj) and is_operating(app):
            if options["propagationPolicy"] != "Background":
                self._fail("one delete", f"the hook {key} is not deleted in the background")

    def _observe(self, change):
        key, obj = change.key, change.new or change.old
        if change.actor == LOCKSTEP and key.kind == APPLICATION and self._world.request.method == "PUT":
            if change.new:
                self._check_record(change.old, change.new)
        elif change.actor == LOCKSTEP and (tracked_by(obj) or key.kind == CRD):
            self._check_write(change)
        if run := self._run_of(stamp_of(obj), key.name):
            run.outcome = run.outcome or outcome_of(obj)
            run.tampered |= change.actor not in (LOCKSTEP, TTL) and change.is_deletion

    def _run_of(self, stamp, name):
        return self._runs.get((stamp, name.partition("-")[0]))

    def _past(self, app, key):
        """What an object has been since the app last wrote it. A cache may rightly show any of that."""
        since = self._written.get((name_of(app), key), 0)
        return [change.new for change in self._server.changes.get(key, ()) if change.version >= since]

    def _needed_no_deletion(self, app, key, marks):
        return any(tracked_by(obj) != name_of(app) or options_of(obj) & marks for obj in self._past(app, key))

    def _check_write(self, change):
        key, old, new, request = change.key, change.old, change.new, self._world.request
        if change.is_deletion:
            self._deleted.add(uid_of(old))
            self._check_deletion(key, old)
        elif new and stamp_of(new) and stamp_of(new) != stamp_of(old):
            self._check_hook_start(key, new)
        elif HOOK_FINALIZER in finalizers_of(old) and HOOK_FINALIZER not in finalizers_of(new):
            self._check_release(key, old)
        elif new and not is_hook(new):
            # A merge patch that leaves the content alone hands the object over, which is no part of a wave.
            if old and request.content_type != APPLY and content_of(old) == content_of(new):
                self._written[tracked_by(new), key] = change.version
            else:
                self._check_apply(key, new)
        if change.is_deletion:
            self._written[tracked_by(old), key] = change.version

    def _check_apply(self, key, obj):
        apps = self._server.of_kind(APPLICATION)
        if key.kind == CRD:  # which is applied without a tracking annotation
            app = next((app for app in apps if is_operating(app) and key in self._synced_keys(app)), None)
        else:
            app = self._app_of(obj)
        users = [item.wave for item in self._git.synced_by(app) or () if key in item.key.containers]
        self._check_turn(app, f"{key} is applied", (1, min([wave_of(obj), *users])))
        if app:
            self._written[name_of(app), key] = self._server.version

    def _synced_keys(self, app):
        return {item.key for item in self._git.synced_by(app) or ()}

    def _check_hook_start(self, key, obj):
        stamp, app = stamp_of(obj), self._app_of(obj)
        attempt, _, phase = stamp.partition("/")
        earlier = self._run_of(stamp, key.name)
        may_repeat = earlier and phase.endswith("Delete") and (earlier.outcome == "Failed" or earlier.tampered)
        if earlier and not may_repeat:
            self._fail("once", f"{key} runs a second time as {phase} of one attempt")
        self._runs[stamp, key.name.partition("-")[0]] = _Run("" if key.kind == "Job" else "Complete")
        pods = [pod for pod in self._server.of_kind("Pod") if pod["metadata"]["labels"]["job-name"] == key.name]
        if any(map(is_running, pods)):
            self._fail("once", f"{key} starts while a Pod of its last run is still running")
        if phase.endswith("Delete"):
            if not any(cascades(change.old) for change in self._server.changes[app_key(tracked_by(obj))]):
                self._fail("order", f"{key} runs as {phase} for an app that has no resources finalizer")
        elif attempt != attempt_of(app):
            self._fail("saved first", f"{key} starts for an attempt that the Application does not record")
        if phase in _PHASES:
            self._check_turn(app, f"{key} starts as {phase}", (_PHASES.index(phase), wave_of(obj)))

    def _check_release(self, key, old):
        app, (attempt, _, phase) = self._app_of(old), stamp_of(old).partition("/")
        if is_operating(app) and attempt == attempt_of(app):
            saved = [each for each in results_of(app) if (each["name"], each["syncPhase"]) == (key.name, phase)]
            if not saved or saved[0]["hookPhase"] == "Running":
                self._fail("saved first", f"{key} loses its finalizer before its result is saved")

    def _check_deletion(self, key, old):
        cause, app = cause_of(self._world, key, old)
        if cause == HOOK:
            self._check_hook_deletion(app, key, old)
        elif cause == APP_DELETION:
            self._check_teardown_order(app, key, old)
        elif cause != PRUNE:
            self._check_turn(app, f"{key} is recreated", (1, self._wave_in_git(app, key)))
        else:
            self._check_prune_order(app, key)

    def _check_prune_order(self, app, key):
        attempt, takeovers = attempt_of(app), self._world.takeovers
        if key not in self._prunes.get(attempt, {}):
            self._fail("saved first", f"{key} is pruned, but the Application does not list that")
        elif self._has_lost_prune_last(attempt, key):
            return  # a new process plans by the options that it finds
        elif self._postponed.get((attempt, key), takeovers) != takeovers:  # a new process tries the creations again
            self._check_turn(app, f"{key} is pruned", self._prunes[attempt][key])
        else:
            self._check_turn(app, f"{key} is pruned", self._position_of_prune(app, key))

    def _has_lost_prune_last(self, attempt, key):
        had_it = self._prunes[attempt][key] == _PRUNE_LAST and key.kind not in _PRUNED_LAST
        return had_it and "PruneLast=true" not in options_of(self._last_state(key))

    def _wave_in_git(self, app, key):
        return next(item.wave for item in self._git.synced_by(app) if item.key == key)

    def _check_hook_deletion(self, app, key, old):
        run = self._run_of(stamp_of(old), key.name)
        if run and not run.outcome and not run.tampered and not _is_stopping(app):
            self._fail("once", f"the hook {key} is deleted while it runs")

    def _check_teardown_order(self, app, key, old):
        """From the highest wave down, with Namespaces last."""
        left = []
        for each, obj in self._server.objects.items():
            if tracked_by(obj) != name_of(app) or is_hook(obj) or each.kind in ("Namespace", CRD):
                continue
            if (key.kind == "Namespace" or wave_of(obj) > wave_of(old)) and not self._may_outlive(app, each):
                left.append(str(each))
        if left:
            self._fail("order", f"{key} is deleted with the app, ahead of {left}")

    def _may_outlive(self, app, key):
        """Whether a mark, an answer or another app may have saved it."""
        own = app["spec"]["source"]["path"]
        for tree in self._git.commits.values():
            for folder, items in tree.items():
                if any(item.key == key and (folder != own or STOPS_APP_DELETION & {*item.options}) for item in items):
                    return True
        return self._needed_no_deletion(app, key, STOPS_APP_DELETION)

    def _check_turn(self, app, what, position):
        if not is_operating(app) or self._git.synced_by(app) is None:
            self._fail("saved first", f"{what}, but the Application records no running attempt")
            return
        unfinished = dict(self._unfinished(app, position))
        problem = f"{what} before the end of: {', '.join(unfinished)}"
        if not all(unfinished.values()):
            self._fail("order", problem)
        elif unfinished:
            self._unsaved.setdefault(attempt_of(app), []).append((self._world.takeovers, unfinished.values(), problem))

    def _check_skips(self, app):
        """A deletion may be skipped in the step that goes on to the next wave, so only the next record tells."""
        attempt = attempt_of(app)
        for takeovers, keys, problem in self._unsaved.pop(attempt, ()):
            is_excused = all(key in _skipped(app) or (attempt, key) in self._postponed for key in keys)
            if not is_excused and takeovers == self._world.takeovers:
                self._fail("order", problem)

    def _unfinished(self, app, position):
        """The tasks before this position that are not done. Those that delete come with their key."""
        attempt, synced = attempt_of(app), operation_state(app)["syncResult"]
        lacks = self._world.renderer.lacks[synced["source"]["path"], synced["revision"]]
        skipped = _skipped(app)
        items = [item for item in self._git.synced_by(app) if not any(item.key in lost for lost in lacks)]
        for item in items:
            for rank, phase in enumerate(_PHASES):
                if phase in item.phases.split(",") and _runs_hooks(app) and (rank, item.wave) < position:
                    run = self._run_of(f"{attempt}/{phase}", item.key.name)
                    if not run or run.outcome != "Complete":
                        yield f"the {phase} hook {item.key}", None
            if not item.phases and (1, item.wave) < position and is_selected(app, item.key):
                if item.key not in skipped and not self._is_rolled_out(app, item, self._awaits(app, position)):
                    yield f"the rollout of {item.key}", item.key if "Force=true" in item.options else None
        for key in self._prunes.get(attempt, {}).keys() - skipped:
            begun = not self._awaits(app, position) and not self._server.is_active(key)
            if self._position_of_prune(app, key) < position and not begun:
                if not self._needed_no_deletion(app, key, STOPS_PRUNE):
                    yield f"the prune of {key}", key

    def _awaits(self, app, position):
        """Nothing waits for the health of the very last wave. Prunes that were moved behind it do not change that."""
        if position == _PRUNE_LAST:
            keys = self._prunes[attempt_of(app)].keys() - _skipped(app)
            return any("PruneLast=true" in options_of(self._last_state(key)) for key in keys)
        return position != _THE_END

    def _is_rolled_out(self, app, item, awaits_health):
        has_been_applied = False
        for obj in filter(None, self._past(app, item.key)):
            has_been_applied = has_been_applied or content_of(obj) == item.content
            if has_been_applied and (not awaits_health or _is_healthy(obj)):
                return True
        return False

    def _check_record(self, old, new):
        attempt = attempt_of(new)
        if not attempt or operation_state(old) == operation_state(new):
            return
        for entry in results_of(new):
            if entry.get("hookType"):
                self._check_result(new, entry, self._run_of(f"{attempt}/{entry['syncPhase']}", entry["name"]))
            elif entry.get("message", "").startswith(_POSTPONED):
                self._postponed.setdefault((attempt, Key.listed(entry)), self._world.takeovers)
        if results_of(new) and attempt not in self._prunes:
            self._prunes[attempt] = self._planned_prunes(new)
        self._check_skips(new)
        phases = operation_state(old).get("phase"), operation_state(new).get("phase")
        if phases[0] == "Terminating" and phases[1] not in ("Terminating", "Failed"):
            self._fail("result", f"a terminated operation becomes {phases[1]}")
        if phases[1] == "Succeeded" and attempt != (not is_operating(old) and attempt_of(old)):
            if unfinished := dict(self._unfinished(new, _THE_END)):
                self._fail("result", f"the sync succeeds before the end of: {', '.join(unfinished)}")

    def _check_result(self, app, entry, run):
        hook = f"the {entry['syncPhase']} hook {entry['name']}"
        if entry["hookPhase"] == "Succeeded" and (not run or run.outcome != "Complete"):
            self._fail("result", f"{hook} is recorded as Succeeded, but its run has not")
        if entry["hookPhase"] == "Failed" and run and run.outcome != "Failed":
            if not run.tampered and not _is_stopping(app):
                self._fail("result", f"{hook} has not failed, but is recorded as: {entry['message']}")

    def _last_state(self, key):
        change = self._server.changes[key][-1]
        return change.new or change.old

    def _planned_prunes(self, app):
        """The lowest wave swaps with the highest, and so on inwards."""
        synced = operation_state(app)["syncResult"]
        lacks = self._world.renderer.lacks[synced["source"]["path"], synced["revision"]]
        in_git = self._synced_keys(app)
        listed = [each for each in results_of(app) if not each.get("hookType") and each.get("status") != "PruneSkipped"]
        keys = [Key.listed(each) for each in listed if each.get("status") in (None, "Pruned")]
        keys = [key for key in keys if key not in in_git or any(key in lost for lost in lacks)]
        doomed = {key: self._last_state(key) for key in keys}
        # The wave of a prune that preflight has held may count too.
        skipped = {wave_of(self._last_state(key)) for key in _skipped(app) if self._server.changes.get(key)}
        waves = sorted(
            {*map(wave_of, doomed.values()), *skipped.intersection(saved_attempt(app).get("prune_waves", ()))}
        )
        mirrored = dict(zip(waves, reversed(waves), strict=True))
        last = {key for key, obj in doomed.items() if key.kind in _PRUNED_LAST or "PruneLast=true" in options_of(obj)}
        for key in doomed.keys() - last:  # a cache may still show the option that someone has just taken off
            if any("PruneLast=true" in options_of(obj) for obj in self._past(app, key) if obj):
                self._postponed[attempt_of(app), key] = None
        return {key: _PRUNE_LAST if key in last else (1, mirrored[wave_of(obj)]) for key, obj in doomed.items()}

    def _position_of_prune(self, app, key):
        attempt = attempt_of(app)
        return _PRUNE_LAST if (attempt, key) in self._postponed else self._prunes[attempt][key]
