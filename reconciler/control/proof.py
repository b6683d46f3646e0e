"""Gathers the evidence that the prune guard judges, again and again while an attempt is held."""

from collections.abc import Awaitable, Callable, Set
from dataclasses import replace
from functools import partial

from cache.store import Unknown
from queues.backoff import Backoff
from reconciler.compare.desired import Desired
from reconciler.control.attempt import Attempt, Findings
from reconciler.control.attempt_setup import given_render
from reconciler.control.cascades import Cascades
from reconciler.control.jobs import Job
from reconciler.control.runtime import Runtime, prepare_for
from reconciler.model.application import Application
from reconciler.model.errors import LockstepError
from reconciler.model.objects import ObjectKey
from reconciler.model.operation import Operation
from reconciler.model.render import Render, RenderRequest
from reconciler.sync.guard import Baseline, Case, Evidence, judge

ROUNDS = Backoff(first=1, limit=120)
# A hold may last for many rounds, so a renderer that works only now and then would in the end pass one by chance.
_PASSES_TO_LIFT_A_HOLD = 3


def findings_for(
    runtime: Runtime, app: Application, operation: Operation, case: Case, kept: Set[ObjectKey], now: float
) -> Findings | None:
    """The latest findings on this case, if there are any yet. Never waits."""
    attempt = runtime.attempt
    assert attempt
    job = attempt.findings_job
    if job and job.outcome is not None:
        failed = Findings(case.held_set, Evidence(str(job.outcome)), None)
        attempt.findings, attempt.findings_job = job.outcome if isinstance(job.outcome, Findings) else failed, None
        attempt.doubts += 1
        attempt.next_round_at = now + ROUNDS.delay(attempt.doubts)
    if attempt.findings and attempt.findings.held_set != case.held_set:
        attempt.findings, attempt.next_round_at = None, now
    if attempt.findings_job is None and now >= attempt.next_round_at:
        gather = partial(_gather, runtime, attempt, app, operation, case, kept)
        doubted = attempt.doubts or attempt.progress.hold or runtime.left_a_hold
        work = partial(_until_objection, gather, case, _PASSES_TO_LIFT_A_HOLD if doubted else 1)
        attempt.findings_job = Job(runtime.shared.tasks, work, runtime.wake)
    return attempt.findings


async def _until_objection(gather: Callable[[], Awaitable[Findings]], case: Case, passes: int) -> Findings:
    findings = await gather()
    for _ in range(passes - 1):
        if judge(case, findings.evidence):
            break
        findings = await gather()
    return findings


async def _gather(
    runtime: Runtime, attempt: Attempt, app: Application, operation: Operation, case: Case, kept: Set[ObjectKey]
) -> Findings:
    context, view, shared = runtime.context, runtime.view, runtime.shared
    assert context
    assert view
    assert attempt.render
    cluster = view.cluster
    await cluster.rediscover()
    if isinstance(discovery := cluster.discovery, Unknown):
        raise LockstepError(discovery.reason)
    request = context.request_for(case.sources, discovery.capabilities)

    async def render_afresh(request: RenderRequest, revisions: tuple[str, ...]) -> Render:
        return await shared.renderer.render(request, revisions, fresh=True, store=False)

    baseline: Baseline | None = None
    control: Desired | str | None = None
    try:
        if baseline := await runtime.baselines.load(app, kept):
            control_request = replace(request, sources=baseline.sources.items)
            control = await prepare_for(await render_afresh(control_request, baseline.revisions), context, cluster)
    except LockstepError as error:
        control = str(error)
    # After the control, which then shows that a fault was over before this render began.
    if operation.sync.manifests:
        second = await given_render(operation, request)
    else:
        second = await render_afresh(request, attempt.render.revisions)
    cascades = Cascades(shared.applications, runtime.key, context, cluster)
    endangered = await cascades.of(case.deletions, case.desired, set(case.deletions))
    evidence = Evidence(await prepare_for(second, context, cluster), baseline, control, endangered)
    if judge(case, evidence):
        await shared.renderer.distrust(attempt.render)
    return Findings(case.held_set, evidence, second)
