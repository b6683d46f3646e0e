"""One attempt of an operation, as this process holds it: its progress, its one render, its plan."""

import uuid
from dataclasses import dataclass

from reconciler.compare.desired import Desired
from reconciler.control.jobs import Job
from reconciler.deletion.baseline import Verification
from reconciler.model.application import Sources
from reconciler.model.errors import LockstepError
from reconciler.model.render import Render
from reconciler.sync.plan import Plan
from reconciler.sync.progress import Progress


def new_progress(began: float, now: float) -> Progress:
    return Progress(uuid.uuid4().hex[:16], began, stage="admission", stage_since=now)


@dataclass
class Attempt:
    progress: Progress
    saved: object = None  # the essentials of the progress, as the Application has them
    inherited: bool = False  # others may have written for it, so its objects are to be read directly
    sources: Sources | None = None
    render: Render | None = None
    error: LockstepError | None = None  # why it can get no render
    render_job: Job[Render] | None = None
    render_failures: int = 0
    outage: str = ""
    render_retry_at: float = 0
    plan: tuple[Desired, Plan] | None = None  # once it is admitted
    validated: bool = False
    verification: Verification | None = None  # once its render has passed

    def close(self) -> None:
        if self.render_job:
            self.render_job.cancel()
