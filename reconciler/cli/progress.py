"""An operation's progress, as a line for each step that starts or ends."""

from dataclasses import dataclass, field

import anyio

from reconciler.cli.follower import Follower
from reconciler.cli.terminal import Styled, short, span_of_time, status
from reconciler.deletion.hold import held_set_of
from reconciler.explain.readiness import hold_notice
from reconciler.explain.results import Ref, Step, Timeline, TimelineWave
from reconciler.model.application import Application
from reconciler.sync.progress import UNCHANGED

_MARKS = {"Running": "…", "Succeeded": "✓", "Failed": "✗", "Skipped": "-"}


@dataclass
class ProgressView:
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
        follower.conclude(app, f"Done in {span_of_time(anyio.current_time() - follower.started)}{unchanged}. ")
        left = {step.ref.key for wave in line.waves for step in wave.steps if step.action == "prune"}
        if not line.prune and left - {each.key for each in held_set_of(app).objects}:
            follower.say("Objects that the source does not have were left in place: --prune deletes them.")
        if held_set_of(app).waiting:
            said = f"The sync succeeded, apart from what is held. {hold_notice(app)}"
            follower.out.paragraph(said, Styled(f"{follower.label}Held: ", "yellow"))
