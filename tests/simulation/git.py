"""The one repository that all apps share, with a folder for each. This is its true content, whatever a render says."""

from tests.simulation.objects import operation_state
from tests.simulation.server import now


class Git:
    def __init__(self, world):
        self.commits = {}  # by revision: the items of each folder
        self.pushed_at = {}
        self.head = ""
        self._world = world

    def push(self, **folders):
        """With no folders, it is a commit to the README."""
        tree = self.commits.get(self.head, {}) | {name: tuple(items) for name, items in folders.items()}
        self.head = f"c{len(self.commits) + 1}"
        self.commits[self.head], self.pushed_at[self.head] = tree, now()
        lines = (f"\n{'':14}{name}: {item}" for name, items in folders.items() for item in items or ["nothing"])
        self._world.note(f"commit {self.head}:" + "".join(lines))

    def folder(self, name, revision=""):
        return self.commits[revision or self.head].get(name, ())

    def revision_of(self, source, head=""):
        return source.get("targetRevision") or head or self.head

    def wanted_by(self, app, head=""):
        """The items that the app's spec points at, by key and without hooks."""
        source = app["spec"]["source"]
        items = self.folder(source["path"], self.revision_of(source, head))
        return {item.key: item for item in items if not item.phases}

    def synced_by(self, app):
        """The items of the app's latest operation, or None if that has no revision yet."""
        result = operation_state(app).get("syncResult", {})
        return self.folder(result["source"]["path"], result["revision"]) if result.get("revision") else None
