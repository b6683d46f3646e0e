"""Requests syncs and follows them to their end, with a line for each step that starts or ends."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from reconciler.cli.client import AppClient
from reconciler.cli.follow import Follower, follow_each
from reconciler.cli.session import Choice
from reconciler.cli.terminal import Styled, short, short_duration, status
from reconciler.deletion.hold import held_set_of
from reconciler.explain.readiness import hold_notice, is_stopped_by_hold
from reconciler.explain.results import Ref, Step, Timeline, TimelineWave
from reconciler.explain.summary import request_id
from reconciler.explain.timeline import timeline
from reconciler.model.application import Application, command_for
from reconciler.model.errors import LockstepError
from reconciler.sync.progress import UNCHANGED

_MARKS = {"Running": "…", "Succeeded": "✓", "Failed": "✗", "Skipped": "-", "Unfinished": "!"}

Ask = Callable[[Follower], Awaitable[Application]]  # gives the app as written


async def run_operations(client: AppClient, choice: Choice, request: Ask, detached: bool, timeout: float) -> None:
    async def work(follower: Follower) -> None:
        asked = await request(follower)
        if detached:
            follower.out.line(f"Asked for a sync of {follower.key.name}.")
        else:
            await _follow_operation(follower, asked)

    await follow_each(client, choice, work, timeout)


async def _follow_operation(follower: Follower, asked: Application) -> None:
    name, ours, progress = follower.key.name, request_id(asked.requested_operation), _Progress(follower)
    while True:
        app = await follower.next(asked)
        is_recorded = request_id(app.operation_state.get("operation")) == ours
        if not is_recorded and request_id(app.requested_operation) != ours:
            raise LockstepError(f"the sync of {name} was withdrawn, or another took its place")
        line = timeline(app.replacing(operation=None) if is_recorded else app)
        assert line
        progress.show(line)
        if is_recorded and not app.operation_in_progress:
            break
        if is_recorded and is_stopped_by_hold(app):
            give_up = f"To give up, run `{command_for(app.key, 'terminate')}`."
            raise LockstepError(f"the sync of {name} waits for your answer. {hold_notice(app)} {give_up}")
        follower.tick()
    if line.phase != "Succeeded":
        raise LockstepError(f"the sync of {name} failed: {line.message.rstrip('.')}. {follower.hint}")
    progress.finish(app, line)


@dataclass
class _Progress:
    follower: Follower
    _shown: dict[tuple[str, Ref], str] = field(default_factory=dict)
    _places: dict[tuple[str, Ref], str] = field(default_factory=dict)
    _announced: set[object] = field(default_factory=set)
    _unchanged: set[Ref] = field(default_factory=set)

    def show(self, line: Timeline) -> None:
        follower = self.follower
        if line.revisions and (line.waves or line.held) and self._is_news("start"):
            to = ", ".join(short(each) for each in line.revisions if each)
            follower.say(Styled(f"{'Dry run of' if line.dry_run else 'Syncing'} {follower.key.name} to {to}", "bold"))
        for wave in line.waves:
            for step in wave.steps:
                self._show_step(line, wave, step)
        if line.retries and line.phase == "Running" and self._is_news(("retry", line.retries)):
            follower.say(follower.elapsed, Styled(line.message, "yellow"))
        follower.report(f"waiting for {line.wait}" if line.wait else line.message or "starting")

    def _is_news(self, what: object) -> bool:
        is_new = what not in self._announced
        self._announced.add(what)
        return is_new

    def _show_step(self, line: Timeline, wave: TimelineWave, step: Step) -> None:
        task = wave.phase, step.ref
        if step.state == "Pending" or self._shown.get(task) == step.state:
            return
        was_running, self._shown[task] = self._shown.get(task) == "Running", step.state
        if wave.wave is not None:
            self._places[task] = f"{wave.phase} wave {wave.wave}"
        elif step.state == "Running" and line.stage.startswith(f"{wave.phase} wave"):
            self._places[task] = line.stage
        message = step.message.removeprefix(f"{step.ref.key} ")
        if message.startswith(UNCHANGED) and step.state != "Failed":
            self._unchanged.add(step.ref)
            return
        if was_running and step.state == "Succeeded" and step.action == "apply":
            message = "done"
        mark = Styled(_MARKS[step.state], status(step.state).style)
        what = f"{step.ref.kind} {step.ref.name}{' (hook)' * (step.action == 'hook')}"
        place = self._places.get(task, wave.phase)
        self.follower.say(self.follower.elapsed, f"{place:16} ", mark, f" {what:30}  ", Styled(message, "dim"))

    def finish(self, app: Application, line: Timeline) -> None:
        follower = self.follower
        unchanged = f" ({len(self._unchanged)} unchanged)" if self._unchanged else ""
        if line.dry_run:
            follower.out.paragraph(f"{follower.key.name}: {line.message.rstrip('.')}{unchanged}.")
            return
        follower.conclude(app, f"Done in {short_duration(anyio.current_time() - follower.started)}{unchanged}. ")
        left = {step.ref.key for wave in line.waves for step in wave.steps if step.action == "prune"}
        if not line.prune and left - {each.key for each in held_set_of(app).objects}:
            follower.say("Objects that this revision does not have were left in place: --prune deletes them.")
        if held_set_of(app).waiting:
            said = f"The sync succeeded, apart from what is held. {hold_notice(app)}"
            follower.out.paragraph(said, Styled(f"{follower.label}Held: ", "yellow"))
