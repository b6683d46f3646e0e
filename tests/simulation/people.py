"""What users and other controllers do to the app and its objects while it syncs."""

from tests.simulation.api import API_VERSIONS
from tests.simulation.git import ARGO, with_content
from tests.simulation.server import Key, annotated, annotations_of, finalizers_of, is_terminating, with_metadata

APP = Key("Application", "shop")
CONTROL_NAMESPACE, NAMESPACE = "argocd", "shop"
TRACKING_ID = ARGO + "tracking-id"
HOOK_FINALIZER = ARGO + "hook-finalizer"
USER, STRANGER = "user", "stranger"
_FOREIGN_FINALIZER = "example.com/hold"


def operation_state(app):
    return (app or {}).get("status", {}).get("operationState", {})


def is_operating(app):
    return operation_state(app).get("phase") in ("Running", "Terminating")


def results_of(app):
    return operation_state(app).get("syncResult", {}).get("resources", [])


def is_ours(obj):
    return annotations_of(obj).get(TRACKING_ID, "").startswith(f"{APP.name}:")


def is_hook(obj):
    return ARGO + "hook" in annotations_of(obj)


class User:
    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._random = world.random

    @property
    def app(self):
        return self._server.objects.get(APP)

    @property
    def may_sync(self):
        app = self.app
        return bool(app) and not is_terminating(app) and "operation" not in app and not is_operating(app)

    def create_app(self):
        random, policy = self._random, {"retry": self._retry()}
        if random.random() < 0.5:
            policy["automated"] = {"prune": random.random() < 0.9, "selfHeal": random.random() < 0.6}
        metadata = {
            "name": APP.name,
            "namespace": CONTROL_NAMESPACE,
            "finalizers": [f"resources-finalizer.{ARGO[:-1]}"],
        }
        if random.random() < 0.1:
            metadata["annotations"] = {"lockstep/sync-timeout": f"{random.randint(2, 20)}s"}
        spec = {
            "source": {"repoURL": "https://git.invalid/shop", "path": "."},
            "destination": {"name": "in-cluster", "namespace": NAMESPACE},
            "syncPolicy": policy,
        }
        app = {"apiVersion": API_VERSIONS[APP.kind], "kind": APP.kind, "metadata": metadata, "spec": spec}
        self._server.create(USER, app)
        if "automated" not in policy:
            self.sync()

    def _retry(self):
        return {"limit": self._random.randint(0, 2), "backoff": {"duration": "1s"}}

    def push(self):
        self._world.git.commit()
        if self.app:
            request = {ARGO + "refresh": "normal", ARGO + "refresh-timestamp": self._world.git.head}
            self._server.update(USER, annotated(self.app, request))
            if "automated" not in self.app["spec"]["syncPolicy"]:
                self.sync()

    def sync(self):
        random = self._random
        sync = {"prune": random.random() < 0.9}
        if random.random() < 0.15:
            listed = (self.app or {}).get("status", {}).get("resources", [])
            chosen = [entry for entry in listed if not entry.get("hook") and random.random() < 0.6]
            sync["resources"] = [{name: entry.get(name, "") for name in ("group", "kind", "name")} for entry in chosen]
        self.request({"sync": sync, "retry": self._retry()})

    def request(self, operation):
        """As the command line does it."""
        if self.may_sync:
            status = {name: value for name, value in self.app.get("status", {}).items() if name != "operationState"}
            self._server.update(USER, self.app | {"operation": operation, "status": status})

    def terminate(self):
        if is_operating(app := self.app):
            state = operation_state(app) | {"phase": "Terminating"}
            self._server.update(USER, app | {"status": app["status"] | {"operationState": state}})
            self._world.later(3, self.sync)  # while the Pods of its hooks may still be ending

    def delete_app(self):
        if self.app:
            self._server.delete(USER, APP)


class Stranger:
    def __init__(self, world):
        self._world = world
        self._server = world.server

    def meddle(self, key=None):
        """With that object, or else with any of the app's."""
        random = self._world.random
        ours = [obj for each, obj in self._server.objects.items() if is_ours(obj) and key in (None, each)]
        if not ours or is_terminating(obj := random.choice(ours)):
            return
        for_hooks = (self._delete, self._hold, self._remove_by_force)
        for_others = (self._delete, self._hold, self._edit, self._take_over, self._take_over, self._protect)
        random.choice(for_hooks if is_hook(obj) else for_others)(obj)

    def _delete(self, obj):
        self._server.delete(STRANGER, Key.of(obj))

    def _remove_by_force(self, obj):
        # A hook that vanishes before its start has been saved leaves no trace that anyone could go by.
        saved = results_of(self._server.objects.get(APP))
        if any(entry["name"] == obj["metadata"]["name"] and entry["hookPhase"] == "Running" for entry in saved):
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
        self._server.update(STRANGER, annotated(obj, {ARGO + "sync-options": "Prune=false"}))
