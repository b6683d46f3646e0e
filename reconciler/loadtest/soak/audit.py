"""Judges the controller by its requests alone, in the order in which they arrived. Pure."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from http import HTTPStatus

from reconciler.loadtest.proxy.rules import Request
from reconciler.loadtest.soak.fleet import MOVING, ORDER, POD_SECONDS, VERSION, WORKLOAD, SoakApp
from reconciler.model.annotations import HOOK_STAMP
from reconciler.model.objects import annotations_of, labels_of

_HOOKS = (ORDER[0], ORDER[-1])


class Fault(StrEnum):
    WRONG_DELETION = "wrong deletions"
    EARLY_WAVE = "early waves"
    DOUBLED_HOOK = "doubled hooks"
    STALE_WRITE = "writes of an older version"
    STUCK_APP = "stuck apps"


@dataclass
class _History:
    """What has been written for one app."""

    latest: dict[str, tuple[int, float]] = field(default_factory=dict)  # each object's version, and since when
    stamps: dict[str, str] = field(default_factory=dict)  # of each hook's last creation
    unanswered: dict[str, str] = field(default_factory=dict)  # of a creation whose reply was lost
    unfinished: int | None = None  # the version whose first hook has run, and whose last has not


class Audit:
    def __init__(self, apps: Iterable[SoakApp]) -> None:
        self.found: list[tuple[Fault, str]] = []
        self.checked: Counter[str] = Counter()
        self.checks_order = True
        self._apps = {app.name: app for app in apps}
        self._histories = {name: _History() for name in self._apps}

    def take(self, request: Request) -> None:
        namespace, _, rest = request.path.partition("/namespaces/")[2].partition("/")
        app = self._apps.get(namespace)
        if not request.write:
            return
        if request.method == "DELETE" and (namespace == MOVING or rest.startswith("applications/")):
            self.found.append((Fault.WRONG_DELETION, f"{namespace}: {rest}"))
        if app is None:
            return
        if request.method == "DELETE":
            self._check_deletion(app, rest.partition("/")[2], request.arrived)
        elif self.checks_order and isinstance(obj := request.json, dict) and VERSION in labels_of(obj):
            name, version = obj["metadata"]["name"], int(labels_of(obj)[VERSION])
            self._check_order(app, name, version, request)
            if request.method == "POST":
                self._check_hook(app, name, version, annotations_of(obj)[HOOK_STAMP], request.status)

    def _check_deletion(self, app: SoakApp, name: str, at: float) -> None:
        if name in _HOOKS:
            history = self._histories[app.name]
            if name in history.unanswered:  # there is something to delete, so that creation did land
                history.stamps[name] = history.unanswered.pop(name)
            return
        self.checked["prunes"] += 1
        version = name.removeprefix("only-")
        dropped = app.committed_at[int(version) + 1 :] if version.isdecimal() else []
        if not dropped or dropped[0] > at:
            self.found.append((Fault.WRONG_DELETION, f"{app.name}: {name}"))

    def _check_order(self, app: SoakApp, name: str, version: int, request: Request) -> None:
        if name not in (*ORDER, WORKLOAD):
            return
        self.checked["applies"] += 1
        latest = self._histories[app.name].latest
        if name in latest and version < latest[name][0]:
            self.found.append((Fault.STALE_WRITE, f"{app.name}: {name} went from {latest[name][0]} to {version}"))
        for earlier, pause in self._must_precede(app, name, version):
            written, since = latest.get(earlier, (-1, 0))
            if written < version or (written == version and request.arrived < since + pause):
                self.found.append(
                    (Fault.EARLY_WAVE, f"{app.name}: {name} of version {version} did not wait for {earlier}")
                )
        may_have_landed = request.status is None or request.status < 300 or request.status >= 500
        if may_have_landed and version > latest.get(name, (-1, 0))[0]:
            latest[name] = version, request.arrived

    def _must_precede(self, app: SoakApp, name: str, version: int) -> list[tuple[str, float]]:
        """The objects that this one waits for, each with the least time that this takes."""
        if name == ORDER[0]:
            return []
        before = ORDER[0] if name == WORKLOAD else ORDER[ORDER.index(name) - 1]
        waits: list[tuple[str, float]] = [(before, POD_SECONDS if app.has_pods and before == ORDER[0] else 0)]
        if app.has_pods and name == "second":
            has_old_pod = self._histories[app.name].latest.get(name, (version, 0))[0] < version
            waits.append((WORKLOAD, POD_SECONDS if has_old_pod else 0))
        return waits

    def _check_hook(self, app: SoakApp, name: str, version: int, stamp: str, status: int | None) -> None:
        history = self._histories[app.name]
        if status == HTTPStatus.CREATED:
            self.checked["hook runs"] += 1
            # No hook fails here, so an attempt that starts over at the same version has lost its place.
            starts_over = name == ORDER[0] and history.unfinished == version
            if history.stamps.get(name) == stamp or starts_over:
                self.found.append((Fault.DOUBLED_HOOK, f"{app.name}: {name} in {stamp}"))
            history.stamps[name], history.unfinished = stamp, version if name == ORDER[0] else None
        elif status is None or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            history.unanswered[name] = stamp
            history.unfinished = history.unfinished if name == ORDER[0] else None
