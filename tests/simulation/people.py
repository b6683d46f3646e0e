"""What users and other controllers do to the apps and their objects."""

import json

from tests.simulation import patches
from tests.simulation.fleets import SET_KEY
from tests.simulation.kinds import APPLICATION, APPLICATION_SET, CRD, Key, group_of, version_of
from tests.simulation.manifests import app_spec, retry, with_content
from tests.simulation.objects import (
    APPROVED,
    APPROVER,
    ARGO,
    HOLD,
    HOOK_FINALIZER,
    MARKS,
    RESOURCES_FINALIZER,
    STRANGER,
    TRACKING_ID,
    USER,
    app_key,
    automation_of,
    held_objects,
    hold_of,
    is_held,
    is_hook,
    is_idle,
    is_operating,
    name_of,
    operation_state,
    option_annotations,
    results_of,
    status_of,
    tracked_by,
    tracking_id,
)
from tests.simulation.server import (
    annotated,
    annotations_of,
    finalizers_of,
    is_terminating,
    reference_to,
    timestamp,
    with_metadata,
)

_FOREIGN_FINALIZER = "example.com/hold"
_ARGO_CD = "argocd-controller"


class Person:
    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._random = world.random

    def app(self, name):
        """Or the set of that name."""
        return self._server.objects.get(SET_KEY if name == SET_KEY.name else app_key(name))

    @property
    def apps(self):
        return [name_of(app) for app in self._server.of_kind(APPLICATION)]


class User(Person):
    def create_app(self, name, *, automated, options=(), cascades=True, timeout=0, annotations=None):
        random, policy = self._random, {"retry": self._retry()}
        if automated:
            policy["automated"] = {"prune": random.random() < 0.9, "selfHeal": random.random() < 0.6}
        if options:
            policy["syncOptions"] = list(options)
        annotations = (annotations or {}) | ({"lockstep/sync-timeout": f"{timeout}s"} if timeout else {})
        app = app_key(name).new(finalizers=[RESOURCES_FINALIZER] * cascades, annotations=annotations)
        self._server.create(USER, with_metadata(app) | {"spec": app_spec(name, policy)})

    def create_set(self, *, rolling=False):
        steps = [{"matchExpressions": [{"key": "stage", "operator": "In", "values": [each]}]} for each in "01"]
        steps[1] |= self._random.choice(({}, {"maxUpdate": 1}))
        strategy = {"type": "RollingSync", "rollingSync": {"steps": steps}} if rolling else {}
        spec = {"generators": [{"git": {"requeueAfterSeconds": 20}}], "template": {}, "strategy": strategy}
        self._server.create(USER, SET_KEY.new() | {"spec": spec})

    def refresh_set(self):
        request = {ARGO + "application-set-refresh": str(self._server.version)}
        self._server.update(USER, annotated(self.app(SET_KEY.name), request))

    def sync_with_argo_cd(self, name, *, recorded=True):
        """Leaves the app's objects as Argo CD would, with a tracking annotation even on a CRD."""
        git, app = self._world.git, self.app(name)
        items = sorted(git.wanted_by(app).values(), key=lambda item: len(item.key.containers))
        for item in items:
            if self._server.has_room_for(item.key):
                mark = {TRACKING_ID: tracking_id(name, item.key)}
                sent = item.manifest() if item.key.kind == CRD else annotated(item.manifest(), mark)
                self._server.create(_ARGO_CD, annotated(patches.applied(None, sent, _ARGO_CD), mark))
                if item.key.kind == APPLICATION:
                    self.sync_with_argo_cd(item.key.name)
        listed = [
            item.key._asdict()
            | {"group": group_of(item.key.kind), "version": version_of(item.key.kind), "status": "Synced"}
            for item in items
        ]
        results = [entry | {"hookPhase": "Succeeded", "syncPhase": "Sync"} for entry in listed]
        state = {
            "operation": {"sync": {"revision": git.head}},
            "phase": "Succeeded",
            "startedAt": timestamp(),
            "finishedAt": timestamp(),
            "syncResult": {"revision": git.head, "source": app["spec"]["source"], "resources": results},
        }
        status = {"resources": listed} | ({"operationState": state} if recorded else {})
        self._server.update(_ARGO_CD, app | {"status": status})

    def _retry(self):
        return retry(self._random.randint(0, 2))

    def deploy(self, name):
        """What follows a push: a webhook, and a sync by hand where none is automated."""
        self.refresh(name)
        if (app := self.app(name)) and not automation_of(app):
            self.sync(name)

    def refresh(self, name):
        if app := self.app(name):
            request = {ARGO + "refresh": "normal", ARGO + "refresh-timestamp": str(self._server.version)}
            self._server.update(USER, annotated(app, request))

    def sync(self, name):
        random = self._random
        sync = {"prune": random.random() < 0.9}
        if random.random() < 0.15:
            listed = status_of(self.app(name)).get("resources", [])
            chosen = [entry for entry in listed if not entry.get("hook") and random.random() < 0.6]
            sync["resources"] = [Key.listed(entry)._asdict() | {"group": entry.get("group", "")} for entry in chosen]
        self.request(name, sync, retry=self._retry())

    def request(self, name, sync, **fields):
        """As the command line does it."""
        if (app := self.app(name)) and is_idle(app):
            if options := app["spec"]["syncPolicy"].get("syncOptions"):
                sync = sync | {"syncOptions": options}
            operation = {"sync": sync, "initiatedBy": {"username": USER}, **fields}
            status = {field: value for field, value in status_of(app).items() if field != "operationState"}
            self._server.update(USER, app | {"operation": operation, "status": status})

    def edit(self, name, spec_patch):
        if app := self.app(name):
            self._world.note(f"the spec of {name} gets {spec_patch}")
            self._server.update(USER, patches.merged(app, {"spec": spec_patch}))

    def terminate(self, name):
        if is_operating(app := self.app(name)):
            state = operation_state(app) | {"phase": "Terminating"}
            self._server.update(USER, app | {"status": app["status"] | {"operationState": state}})
            self._world.later(3, self.sync, name)  # while the Pods of its hooks may still be ending

    def delete_app(self, name):
        if self.app(name):
            self._server.delete(USER, app_key(name))


class Approver(Person):
    """Answers holds without a second thought, so only what a hold shows stands between an object and its deletion."""

    def watch(self, change):
        if change.key.kind in (APPLICATION, APPLICATION_SET) and change.new and self._has_news(change.old, change.new):
            if self._world.strikes("early answer"):
                self._world.later(self._random.choice((0.5, 5)), self._answer_somehow, change.key.name)

    def _has_news(self, old, new):
        return bool(hold := hold_of(new)) and hold.get("since") != hold_of(old).get("since")

    def _answer_somehow(self, name):
        actions = self._random.choice((["Delete"], ["Keep"], ["Delete", ""], ["Delete", "Keep", ""], None))
        if actions:
            self.answer(name, actions)
        elif hold_of(self.app(name)):
            self.annotate(name)

    def answer(self, name, actions=("Delete",)):
        """Gives each unanswered object one of these answers. "" leaves it unanswered."""
        app = self.app(name)
        hold = hold_of(app)
        for entry in hold.get("objects", ()):
            if is_held(entry) and "answer" not in entry and (action := self._random.choice(actions)):
                entry["answer"] = {"action": action, "user": APPROVER}
                self._world.seen[f"answer {action}"] += 1
        if hold.get("objects", []) != held_objects(app):
            stored = {"message": json.dumps(hold)}
            conditions = [each | stored if each["type"] == HOLD else each for each in app["status"]["conditions"]]
            self._server.update(APPROVER, app | {"status": app["status"] | {"conditions": conditions}})

    def annotate(self, name):
        self._world.seen["answer by annotation"] += 1
        self._server.update(APPROVER, annotated(self.app(name), {APPROVED: timestamp()}))


class Stranger(Person):
    def meddle(self, key=None):
        """With that object, or else with any of an app's."""
        random, apps = self._random, self.apps
        ours = [obj for each, obj in self._server.objects.items() if key in (None, each) and tracked_by(obj) in apps]
        if not ours or is_terminating(obj := random.choice(ours)):
            return
        for_hooks = (self._delete, self._hold, self._remove_by_force)
        for_others = (self._delete, self._hold, self._edit, self._take_over, self._take_over, self._protect)
        random.choice(for_hooks if is_hook(obj) else for_others)(obj)

    def make(self, item, owner=None):
        """By hand, or as an operator would for the object with the key `owner`."""
        if self._server.has_room_for(item.key) and (owner is None or self._server.is_active(owner)):
            references = owner and [reference_to(self._server.get(owner))]
            self._server.create(STRANGER, with_metadata(item.manifest(), ownerReferences=references))

    def mark(self, key, option):
        if obj := self._server.objects.get(key):
            self._server.update(STRANGER, annotated(obj, option_annotations([option])))

    def _delete(self, obj):
        self._server.delete(STRANGER, Key.of(obj))

    def _remove_by_force(self, obj):
        # A hook that vanishes before its start has been saved leaves no trace that anyone could go by.
        saved = results_of(self.app(tracked_by(obj)))
        if any(entry["name"] == name_of(obj) and entry.get("hookPhase") == "Running" for entry in saved):
            self._server.drop_finalizer(STRANGER, Key.of(obj), HOOK_FINALIZER)
            self._delete(obj)

    def _hold(self, obj):
        if _FOREIGN_FINALIZER not in finalizers_of(obj):
            self._server.update(STRANGER, with_metadata(obj, finalizers=[*finalizers_of(obj), _FOREIGN_FINALIZER]))
            self._world.later(20, self._server.drop_finalizer, STRANGER, Key.of(obj), _FOREIGN_FINALIZER)

    def _edit(self, obj):
        self._server.update(STRANGER, with_content(obj, 99))

    def _take_over(self, obj):
        self._server.update(STRANGER, annotated(obj, {TRACKING_ID: "other" + annotations_of(obj)[TRACKING_ID]}))

    def _protect(self, obj):
        self.mark(Key.of(obj), self._random.choice(["Prune=false", *sorted(MARKS)]))
