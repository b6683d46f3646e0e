"""What was true during the time in which the controller could have looked before a DELETE."""

from dataclasses import dataclass

from tests.simulation.kinds import APPLICATION
from tests.simulation.objects import app_key
from tests.simulation.server import is_terminating, now, uid_of

_READS = 0.3  # seconds: fifty requests in a row


@dataclass(frozen=True)
class Window:
    """From when the last reads before a DELETE began, until the DELETE.

    No controller can see a change that lands in between, other than on the deleted object itself, whose version is a
    precondition. So a fact about anything else counts only if it held throughout.
    """

    world: object
    start: float
    end: float

    @classmethod
    def until_now(cls, world):
        """It reaches back over each wait for Git or for a slow request, since those may be the reads."""
        start, left = now(), _READS
        for began, ended in sorted(world.stalls, key=lambda stall: -stall[1]):
            if start - ended > left:
                break
            left -= max(0, start - ended)
            start = min(start, began)
        return cls(world, start - left, now())

    def states(self, key):
        """Every state that the object had, with None for absent."""
        changes = self.world.server.changes.get(key, ())
        before = [change.new for change in changes if change.at <= self.start]
        return (before[-1:] or [None]) + [change.new for change in changes if self.start < change.at <= self.end]

    def throughout(self, key, uid, is_so):
        return all(uid_of(obj) == uid and is_so(obj) for obj in self.states(key))

    def heads(self):
        pushes = self.world.git.pushed_at.items()
        before = [revision for revision, at in pushes if at <= self.start]
        return before[-1:] + [revision for revision, at in pushes if self.start < at <= self.end]

    def items(self, app_name, key):
        """Each item that the app's newest render had for this key, with None where it had none."""
        git, heads = self.world.git, self.heads()
        return [app and git.wanted_by(app, head).get(key) for app in self.states(app_key(app_name)) for head in heads]

    def is_active(self, app_name):
        return all(app and not is_terminating(app) for app in self.states(app_key(app_name)))

    def wanting(self, key):
        """The apps, other than those being deleted, whose newest render had the object throughout."""
        names = [each.name for each in self.world.server.changes if each.kind == APPLICATION]
        return [name for name in names if self.is_active(name) and all(self.items(name, key))]
