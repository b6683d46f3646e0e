"""Watches apps for a command that waits, and shows on the terminal what it is waiting for."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio
import typer

from queues.tasks import for_each
from reconciler.cli.client import AppClient
from reconciler.cli.session import Choice
from reconciler.cli.terminal import Span, Styled, Terminal, print_error, short, short_duration, status
from reconciler.explain.apps import AppWatch, version_of
from reconciler.explain.summary import summarize
from reconciler.model.application import AppKey, Application, command_for
from reconciler.model.errors import LockstepError
from reconciler.web.rest.acting import Request

FAILED, TIMED_OUT = 1, 3
_APPS_AT_ONCE = 32
_TICK = 0.25
_QUIET_WAIT = 1  # in a pipe, a wait that is over sooner gets no line
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class TimedOutError(LockstepError):
    """The command gives up. What it asked for goes on."""


@dataclass
class Follower:
    """One app's watch, and its lines on the terminal."""

    client: AppClient
    key: AppKey
    watch: AppWatch
    out: Terminal
    deadline: float
    label: str  # starts each line, where several apps are followed at once
    started: float = field(default_factory=anyio.current_time)
    _state: str = "no controller has answered yet"
    _state_since: float = field(default_factory=anyio.current_time)
    _printed_state: str = ""
    _uid: str = ""
    _is_absent: bool = False

    def say(self, *spans: Span) -> None:
        self.out.line(Styled(self.label, "bold"), *spans)

    async def act(self, request: Request) -> Application:
        return await self.client.act(self.key, request)

    def report(self, state: str) -> None:
        """What is being waited for now."""
        if state != self._state:
            self._state, self._state_since = state, anyio.current_time()

    async def appeared(self) -> Application:
        self._is_absent = not self.watch.has_news
        if self._is_absent:
            self.report(f"it does not exist yet in the namespace {self.key.namespace}")
        app = await self.next()
        self._is_absent = False
        return app

    async def next(self, since: Application | None = None) -> Application:
        """The app's next version that is no older than `since`."""
        while True:
            with anyio.move_on_after(_TICK):
                _, app = await self.watch.next()
                if app is None or app.uid != (self._uid or app.uid):
                    raise LockstepError(f"{self.key.name} has been deleted")
                self._uid = app.uid
                if since is None or version_of(app) >= version_of(since):
                    return app
            self.tick()

    def tick(self) -> None:
        """Shows what is being waited for. Raises once the deadline has passed."""
        now = anyio.current_time()
        state = f"the cluster cannot be reached: {self.watch.outage}" if self.watch.outage else self._state
        if now >= self.deadline:
            raise TimedOutError(f"timed out on {self.key.name}: {state.rstrip('.')}. {self.hint}")
        spinner = _SPINNER[int(now / _TICK) % len(_SPINNER)]
        self.out.status_line(f"{self.label}{spinner} {short_duration(now - self._state_since)} {state}")
        if not self.out.interactive and state != self._printed_state and now >= self._state_since + _QUIET_WAIT:
            self.say(self.elapsed, state)
            self._printed_state = state

    @property
    def hint(self) -> str:
        return "Check its name" if self._is_absent else f"`{command_for(self.key, 'why')}` says more"

    @property
    def elapsed(self) -> Styled:
        minutes, seconds = divmod(int(anyio.current_time() - self.started), 60)
        return Styled(f"{minutes:2}:{seconds:02}  ", "dim")

    async def refreshed(self, asked: Application) -> Application:
        self.report("no controller has answered the refresh yet")
        while (app := await self.next(asked)).refresh_request:
            self.tick()
        return app

    def conclude(self, app: Application, lead: str = "") -> None:
        summary = summarize(app)
        revisions = ", ".join(short(source.revision) for source in summary.sources if source.revision)
        at = f" {'to' if summary.sync == 'Synced' else 'with'} {revisions}" if revisions else ""
        self.out.line(f"{lead}{summary.name} is ", status(summary.sync), f"{at} and ", status(summary.health), ".")


async def follow_each(
    client: AppClient,
    choice: Choice,
    work: Callable[[Follower], Awaitable[None]],
    timeout: float,
    must_exist: bool = True,
) -> None:
    """Each app is watched before `work` starts, so that no answer is missed. One app's failure stops no other."""
    deadline = anyio.current_time() + timeout if timeout else math.inf
    keys, out, codes = await choice.keys(client), Terminal(), set()

    async def follow(key: AppKey) -> None:
        try:
            async with client.watch(key.namespace, name=key.name) as watch:
                if must_exist and not watch.has_news:
                    await client.read(key)  # raises, unless it has come this very moment
                await work(Follower(client, key, watch, out, deadline, f"{key.name}  " * (len(keys) > 1)))
        except LockstepError as error:
            out.write("")
            print_error(str(error))
            codes.add(TIMED_OUT if isinstance(error, TimedOutError) else FAILED)

    try:
        await for_each(keys, follow, at_once=_APPS_AT_ONCE)
    finally:
        out.write("")
    if codes:
        raise typer.Exit(min(codes))
