"""Follows one app on the terminal, and shows what is being waited for."""

from dataclasses import dataclass, field

import anyio

from reconciler.cli.terminal import Span, Styled, Terminal, short, span_of_time, status
from reconciler.explain.apps import AppWatch, version_of
from reconciler.explain.summary import summarize
from reconciler.model.application import AppKey, Application, command_for
from reconciler.model.errors import LockstepError

_TICK = 0.25
_QUIET_WAIT = 1  # in a pipe, a wait that is over sooner gets no line
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class TimedOutError(LockstepError):
    """The command gives up. What it asked for goes on."""


@dataclass
class Follower:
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

    def say(self, *spans: Span) -> None:
        self.out.line(Styled(self.label, "bold"), *spans)

    def report(self, state: str) -> None:
        """What is being waited for now."""
        if state != self._state:
            self._state, self._state_since = state, anyio.current_time()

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
        now = anyio.current_time()
        state = f"the cluster cannot be reached: {self.watch.outage}" if self.watch.outage else self._state
        if now >= self.deadline:
            raise TimedOutError(f"timed out on {self.key.name}: {state.rstrip('.')}. {self.hint}")
        spinner = _SPINNER[int(now / _TICK) % len(_SPINNER)]
        self.out.passing(f"{self.label}{spinner} {span_of_time(now - self._state_since)} {state}")
        if not self.out.interactive and state != self._printed_state and now >= self._state_since + _QUIET_WAIT:
            self.say(self.elapsed, state)
            self._printed_state = state

    @property
    def hint(self) -> str:
        return f"`{command_for(self.key, 'why')}` says more"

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
