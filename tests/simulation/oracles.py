"""Checks every write as the server sees it. It shares no code with the controller, and goes by Git's true content."""

import json
import math
from dataclasses import dataclass, field

from tests.simulation.cluster import is_running, outcome_of
from tests.simulation.git import ARGO, content_of
from tests.simulation.people import (
    APP,
    HOOK_FINALIZER,
    NAMESPACE,
    STRANGER,
    is_hook,
    is_operating,
    is_ours,
    operation_state,
    results_of,
)
from tests.simulation.server import LOCKSTEP, Key, annotations_of, finalizers_of, is_terminating, uid_of

_PHASES = ("PreSync", "Sync", "PostSync")
_THE_END = (len(_PHASES), 0)


def stamp_of(obj):
    return annotations_of(obj).get("lockstep/hook-run", "") if obj else ""


def attempt_of(app):
    info = operation_state(app).get("operation", {}).get("info", ())
    return next((json.loads(entry["value"])["attempt"] for entry in info if entry["name"] == "lockstep/attempt"), "")


def is_kept(obj):
    return not is_ours(obj) or "Prune=false" in annotations_of(obj).get(ARGO + "sync-options", "")


def _wave_of(obj):
    return int(annotations_of(obj)[ARGO + "sync-wave"])


def _is_healthy(obj):
    ready = {"observedGeneration": obj["metadata"]["generation"], "availableReplicas": 1}
    return not is_terminating(obj) and (obj["kind"] == "ConfigMap" or obj.get("status") == ready)


def _is_stopping(app):
    state = operation_state(app)
    return state.get("phase") == "Terminating" or state.get("message", "").startswith("Operation terminated")


@dataclass
class _Run:
    outcome: str
    tampered: bool = False


@dataclass
class _Past:
    """What an object has been since the controller last wrote it. A cache may rightly show any of that."""

    last: dict
    contents: set = field(default_factory=set)
    healthy_contents: set = field(default_factory=set)
    needed_no_prune: bool = False


class Oracles:
    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._fail = world.fail
        self._runs = {}  # by stamp and the hook's name in Git
        self._past = {}
        self._prunes = {}  # by attempt: the position of each
        self._deleted = set()
        self._server.observers.append(self._observe)

    @property
    def _app(self):
        return self._server.objects.get(APP)

    def check_delete_request(self, key, options):
        guards, obj = options.get("preconditions", {}), self._server.objects.get(key)
        if "uid" not in guards or (obj and not is_hook(obj) and "resourceVersion" not in guards):
            self._fail("precondition", f"the DELETE of {key} has only {guards}")
        if guards.get("uid") in self._deleted:
            self._fail("one delete", f"{key} was deleted already")
        if obj and is_hook(obj) and is_operating(self._app) and options["propagationPolicy"] != "Background":
            self._fail("one delete", f"the hook {key} is not deleted in the background")

    def _observe(self, change):
        obj = change.new or change.old
        if change.key == APP:
            if change.actor == LOCKSTEP and change.new:
                self._check_record(change.old, change.new)
        elif obj["metadata"]["namespace"] == NAMESPACE and obj["kind"] != "Pod":
            if change.actor == LOCKSTEP:
                self._check_write(change.key, change.old, change.new)
            (self._follow_hook if is_hook(obj) else self._follow_object)(change, obj)

    def _run_of(self, stamp, name):
        return self._runs.get((stamp, name.partition("-")[0]))

    def _follow_hook(self, change, obj):
        run = self._run_of(stamp_of(obj), change.key.name)
        run.outcome = run.outcome or outcome_of(obj)
        run.tampered = run.tampered or (change.actor == STRANGER and (not change.new or is_terminating(obj)))

    def _follow_object(self, change, obj):
        if change.actor == LOCKSTEP:
            self._past[change.key] = _Past(obj)
        past = self._past[change.key]
        past.needed_no_prune = past.needed_no_prune or not change.new or is_kept(obj)
        if change.new:
            past.contents.add(content_of(obj))
            past.healthy_contents |= past.contents if _is_healthy(obj) else set()

    def _check_write(self, key, old, new):
        if old and not is_terminating(old) and (new is None or is_terminating(new)):
            self._deleted.add(uid_of(old))
            (self._check_hook_deletion if is_hook(old) else self._check_prune)(key, old)
        elif new and stamp_of(new) != stamp_of(old):
            self._check_hook_start(key, new)
        elif HOOK_FINALIZER in finalizers_of(old) and HOOK_FINALIZER not in finalizers_of(new):
            self._check_release(key, old)
        elif not is_hook(new or old):
            self._check_turn(f"{key} is applied", (1, _wave_of(new)))

    def _check_hook_start(self, key, obj):
        stamp = stamp_of(obj)
        attempt, _, phase = stamp.partition("/")
        earlier = self._run_of(stamp, key.name)
        may_repeat = earlier and phase.endswith("Delete") and (earlier.outcome == "Failed" or earlier.tampered)
        if earlier and not may_repeat:
            self._fail("once", f"{key} runs a second time as {phase} of one attempt")
        self._runs[stamp, key.name.partition("-")[0]] = _Run("" if key.kind == "Job" else "Complete")
        pods = [pod for pod in self._server.of_kind("Pod") if pod["metadata"]["labels"]["job-name"] == key.name]
        if any(map(is_running, pods)):
            self._fail("once", f"{key} starts while a Pod of its last run is still running")
        if not phase.endswith("Delete") and attempt != attempt_of(self._app):
            self._fail("saved first", f"{key} starts for an attempt that the Application does not record")
        if phase in _PHASES:
            self._check_turn(f"{key} starts as {phase}", (_PHASES.index(phase), _wave_of(obj)))

    def _check_release(self, key, old):
        attempt, _, phase = stamp_of(old).partition("/")
        if is_operating(self._app) and attempt == attempt_of(self._app):
            saved = [each for each in results_of(self._app) if (each["name"], each["syncPhase"]) == (key.name, phase)]
            if not saved or saved[0]["hookPhase"] == "Running":
                self._fail("saved first", f"{key} loses its finalizer before its result is saved")

    def _check_hook_deletion(self, key, old):
        run, app = self._run_of(stamp_of(old), key.name), self._app
        if stamp_of(old).startswith(f"{attempt_of(app)}/") and not run.outcome and not run.tampered:
            if not _is_stopping(app):
                self._fail("desired", f"the hook {key} is deleted while it runs")

    def _check_prune(self, key, old):
        app = self._app
        if not is_ours(old):
            self._fail("desired", f"{key} is deleted, but belongs to another app")
        elif is_terminating(app) and not is_operating(app):
            later = [each for each, past in self._past.items() if _wave_of(past.last) > _wave_of(old)]
            if left := [str(each) for each in later if not self._past[each].needed_no_prune]:
                self._fail("order", f"{key} is deleted with the app, ahead of {left}")
        elif any(item.key == key for item in self._items(app)):
            self._fail("desired", f"{key} is deleted, but is in Git")
        elif is_kept(old) or not operation_state(app)["operation"]["sync"].get("prune"):
            self._fail("desired", f"{key} is deleted, but is not to be pruned")
        elif (position := self._prunes.get(attempt_of(app), {}).get(key)) is None:
            self._fail("saved first", f"{key} is pruned, but the Application does not list that")
        else:
            self._check_turn(f"{key} is pruned", position)

    def _items(self, app):
        return self._world.git.commits.get(operation_state(app).get("syncResult", {}).get("revision"), ())

    def _check_turn(self, what, position):
        if not is_operating(self._app) or not self._items(self._app):
            self._fail("saved first", f"{what}, but the Application records no running attempt")
        elif unfinished := list(self._unfinished(self._app, position)):
            self._fail("order", f"{what} before the end of: {', '.join(unfinished)}")

    def _unfinished(self, app, position):
        """The tasks before this position that are not done. Nothing waits for the health of the very last wave."""
        state, attempt = operation_state(app), attempt_of(app)
        selected = {entry["name"] for entry in state["operation"]["sync"].get("resources") or ()}
        for item in self._items(app):
            for rank, phase in enumerate(_PHASES):
                if phase in item.phases.split(",") and not selected and (rank, item.wave) < position:
                    run = self._run_of(f"{attempt}/{phase}", item.key.name)
                    if not run or run.outcome != "Complete":
                        yield f"the {phase} hook {item.key}"
            rendered = (state["syncResult"]["revision"], item.key) not in self._world.git.lost
            if not item.phases and rendered and (1, item.wave) < position and item.key.name in (selected or item.key):
                past = self._past.get(item.key, _Past({}))
                if item.content not in (past.contents if position == _THE_END else past.healthy_contents):
                    yield f"the rollout of {item.key}"
        for key, due in self._prunes.get(attempt, {}).items():
            begun = position == _THE_END and (key not in self._server.objects or is_terminating(self._server.get(key)))
            if due < position and not self._past[key].needed_no_prune and not begun:
                yield f"the prune of {key}"

    def _check_record(self, old, new):
        attempt = attempt_of(new)
        for entry in results_of(new):
            if entry.get("hookType"):
                self._check_result(new, entry, self._run_of(f"{attempt}/{entry['syncPhase']}", entry["name"]))
        if results_of(new) and attempt not in self._prunes:
            self._prunes[attempt] = self._planned_prunes(new)
        phases = operation_state(old).get("phase"), operation_state(new).get("phase")
        if phases[0] == "Terminating" and phases[1] not in ("Terminating", "Failed"):
            self._fail("result", f"a terminated operation becomes {phases[1]}")
        if phases[1] == "Succeeded" and attempt != (not is_operating(old) and attempt_of(old)):
            if unfinished := list(self._unfinished(new, _THE_END)):
                self._fail("result", f"the sync succeeds before the end of: {', '.join(unfinished)}")

    def _check_result(self, app, entry, run):
        hook = f"the {entry['syncPhase']} hook {entry['name']}"
        if entry["hookPhase"] == "Succeeded" and (not run or run.outcome != "Complete"):
            self._fail("result", f"{hook} is recorded as Succeeded, but its run has not")
        if entry["hookPhase"] == "Failed" and run and run.outcome != "Failed":
            if not run.tampered and not _is_stopping(app):
                self._fail("result", f"{hook} has not failed, but is recorded as: {entry['message']}")

    def _planned_prunes(self, app):
        """The lowest wave swaps with the highest, and so on inwards."""
        in_git = {item.key for item in self._items(app)}
        listed = [each for each in results_of(app) if not each.get("hookType") and each.get("status") != "PruneSkipped"]
        doomed = [self._past[key].last for each in listed if (key := Key(each["kind"], each["name"])) not in in_git]
        waves = sorted({_wave_of(obj) for obj in doomed})
        mirrored = {wave: waves[-1 - index] for index, wave in enumerate(waves)}
        last = {Key.of(obj) for obj in doomed if annotations_of(obj).get(ARGO + "sync-options") == "PruneLast=true"}
        return {Key.of(obj): (1, math.inf if Key.of(obj) in last else mirrored[_wave_of(obj)]) for obj in doomed}
