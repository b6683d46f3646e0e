"""The two ways to run: until every app has a report, or on and on."""

from typing import NoReturn

import anyio
import structlog

from reconciler.control.context import find_cluster
from reconciler.control.service import Service
from reconciler.control.shadow.audit import audit
from reconciler.control.shadow.examiner import Shadow
from reconciler.control.shadow.report import AppReport, Remark, Report, Verdict
from reconciler.kube.errors import KubeError
from reconciler.model.application import SKIP_RECONCILE, AppKey
from reconciler.model.errors import LockstepError

log = structlog.get_logger()

PATIENCE = 180  # with no further app reported for this long, the rest are given up
_LOOK_EVERY = 0.1
_AUDIT_EVERY = 60


async def full_report(service: Service, shadow: Shadow) -> Report:
    """Raises LockstepError if the Applications cannot be seen."""
    clock = service.config.clock
    reported, deadline = 0, clock() + PATIENCE
    while clock() < deadline and (service.not_ready or _is_any_awaited(service, shadow)):
        if len(shadow.reports) > reported:
            reported, deadline = len(shadow.reports), clock() + PATIENCE
        await anyio.sleep(_LOOK_EVERY)
    if service.not_ready:
        raise LockstepError(service.not_ready)
    apps = [shadow.reports.get(key) or _unreported(service, key) for key in sorted(service.applications.keys())]
    return Report(tuple(apps), await _remarks(service))


def _is_any_awaited(service: Service, shadow: Shadow) -> bool:
    return any(not _is_skipped(service, key) for key in set(service.applications.keys()) - shadow.reports.keys())


def _is_skipped(service: Service, key: AppKey) -> bool:
    record = service.applications.last_seen(key)
    assert record
    assert service.settings
    app = record.open()
    try:
        return (
            app.annotations.get(SKIP_RECONCILE) == "true"
            or find_cluster(app.spec.destination, service.settings).skipped
        )
    except LockstepError:
        return False


def _unreported(service: Service, key: AppKey) -> AppReport:
    if _is_skipped(service, key):
        return AppReport(str(key), Verdict.SKIPPED)
    return AppReport(str(key), Verdict.NOT_COMPARED, f"its sources or its cluster gave no answer within {PATIENCE} s")


async def _remarks(service: Service) -> tuple[Remark, ...]:
    assert service.settings
    return await audit(service.client, service.config.namespace, service.settings, service.judge.problems)


def log_report(report: AppReport) -> None:
    say = log.warning if report.verdict == Verdict.DIFFERENT else log.info
    say(
        "shadow report",
        verdict=report.verdict.value,
        sync=report.sync,
        health=report.health,
        findings=[*report.lines()],
    )


async def keep_auditing(service: Service) -> NoReturn:
    known: tuple[Remark, ...] = ()
    while service.settings is None:
        await anyio.sleep(_LOOK_EVERY)
    while True:
        try:
            remarks = await _remarks(service)
        except KubeError as error:
            log.warning("cannot review the settings", error=str(error))
            remarks = known
        for remark in remarks:
            if remark not in known:
                (log.warning if remark.unsupported else log.info)("shadow remark", finding=str(remark))
        known = remarks
        await anyio.sleep(_AUDIT_EVERY)
