"""What the fault proxy records, and how its rules choose requests."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from tests.support.waiting import eventually


@dataclass(eq=False)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    status: int | None = None  # None until the API server or a rule has answered
    forwarded: bool = False

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def watch(self):
        return self.query.get("watch") in ("true", "1")

    @property
    def dry_run(self):
        return "dryRun" in self.query or (self.method == "DELETE" and b'"dryRun":[' in self.body.replace(b" ", b""))

    @property
    def write(self):
        only_asks = self.path.startswith(("/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/"))
        return not (self.method in ("GET", "HEAD") or self.dry_run or only_asks)


@dataclass(frozen=True, kw_only=True)
class Match:
    """All that is given must hold. `path` is a regular expression, searched for; `body` is a substring."""

    method: str | Collection[str] | None = None
    path: str = ""
    query: Mapping[str, str] = field(default_factory=dict)
    body: str = ""
    watch: bool | None = None
    write: bool | None = None
    dry_run: bool | None = None
    when: Callable[[Request], object] | None = None

    def __call__(self, request):
        methods = [self.method] if isinstance(self.method, str) else self.method
        return bool(
            (methods is None or request.method in methods)
            and re.search(self.path, request.path)
            and self.query.items() <= request.query.items()
            and self.body.encode() in request.body
            and all(getattr(self, flag) in (None, getattr(request, flag)) for flag in ("watch", "write", "dry_run"))
            and (self.when is None or self.when(request))
        )


class Rule:
    """A fault in force, for its first `count` matches or until it is removed. Leaving a `with` block removes it."""

    def __init__(self, fault, match, count, on_change, **details):
        self.fault = fault
        self.match = match
        self.details = details
        self.hits = []  # the requests, or the watch events, that it has caught
        self.removed = False
        self._count = count
        self._on_change = on_change

    def catches(self, request, event=None):
        if self.removed or len(self.hits) == self._count or not self.match(request):
            return False
        if event is not None and not self.details["event"](event):
            return False
        self.hits.append(request if event is None else event)
        return True

    async def wait(self, count=1):
        """Returns the `count`-th catch, once there is one."""

        def caught():
            assert len(self.hits) >= count, f"{self.fault} for {self.match} has caught only {len(self.hits)}"

        await eventually(caught)
        return self.hits[count - 1]

    def remove(self):
        """Ends the fault, and lets go of what it holds."""
        self.removed = True
        self._on_change()

    release = remove

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove()
