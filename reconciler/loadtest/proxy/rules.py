"""What the fault proxy records, and how its rules choose requests."""

import json
import re
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import anyio

from reconciler.model.objects import Obj


@dataclass(eq=False)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    status: int | None = None  # None until the API server or a rule has answered
    forwarded: bool = False
    arrived: float = field(default_factory=time.monotonic)

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def watch(self) -> bool:
        return self.query.get("watch") in ("true", "1")

    @property
    def dry_run(self) -> bool:
        return "dryRun" in self.query or (self.method == "DELETE" and b'"dryRun":[' in self.body.replace(b" ", b""))

    @property
    def write(self) -> bool:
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

    def __call__(self, request: Request) -> bool:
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

    def __init__(self, fault: str, match: Match, count: int | None, on_change: Callable[[], None], **details: Any):
        self.fault = fault
        self.match = match
        self.details = details
        self.hits: list[Request | Obj] = []  # the requests, or the watch events, that it has caught
        self.removed = False
        self._count = count
        self._on_change = on_change

    def catches(self, request: Request, event: Obj | None = None) -> bool:
        if self.removed or len(self.hits) == self._count or not self.match(request):
            return False
        if event is not None and not self.details["event"](event):
            return False
        self.hits.append(request if event is None else event)
        return True

    async def wait(self, count: int = 1, *, timeout: float = 90) -> Request | Obj:
        """Returns the `count`-th catch, once there is one."""
        deadline = anyio.current_time() + timeout
        while len(self.hits) < count:
            if anyio.current_time() > deadline:
                raise TimeoutError(f"{self.fault} for {self.match} has caught only {len(self.hits)}")
            await anyio.sleep(0.01)
        return self.hits[count - 1]

    def remove(self) -> None:
        """Ends the fault, and lets go of what it holds."""
        self.removed = True
        self._on_change()

    release = remove

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
