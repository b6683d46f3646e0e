"""The two ways to run: until every app has a report, or on and on."""

from typing import NoReturn

import anyio
import structlog

from queues.tasks import background_tasks
from reconciler.cluster.context import is_skipped
from reconciler.explain.shadow.audit import audit
from reconciler.explain.shadow.reconciler import Shadow
from reconciler.explain.shadow.report import AppReport, Remark, Report, Verdict
from reconciler.explain.shadow.sets import set_reports
from reconciler.manager.manager import Manager
from reconciler.model.application import AppKey
from reconciler.model.errors import LockstepError

log = structlog.get_logger()

TIMEOUT = 180  # with no further app reported for this long, the rest are given up
_LOOK_EVERY = 0.1
_AUDIT_EVERY = 60
_SETS_EVERY = 600  # each round asks the providers, whose rate limits Argo CD needs too


async def full_report(manager: Manager, shadow: Shadow) -> Report:
    """Raises LockstepError if the Applications cannot be seen."""
    clock = manager.config.clock
    reported, deadline = 0, clock() + TIMEOUT
    while clock() < deadline and (manager.not_ready or _is_any_awaited(manager, shadow)):
        if len(shadow.reports) > reported:
            reported, deadline = len(shadow.reports), clock() + TIMEOUT
        await anyio.sleep(_LOOK_EVERY)
    if manager.not_ready:
        raise LockstepError(manager.not_ready)
    apps = [shadow.reports.get(key) or _unreported(manager, key) for key in sorted(manager.applications.keys())]
    return Report(tuple(apps), _remarks(manager), await set_reports(manager), manager.config.application_sets)


def _is_any_awaited(manager: Manager, shadow: Shadow) -> bool:
    return any(not _is_skipped(manager, key) for key in set(manager.applications.keys()) - shadow.reports.keys())


def _is_skipped(manager: Manager, key: AppKey) -> bool:
    record = manager.applications.last_seen(key)
    assert record
    assert manager.settings
    return is_skipped(record.open(), manager.settings)


def _unreported(manager: Manager, key: AppKey) -> AppReport:
    if _is_skipped(manager, key):
        return AppReport(str(key), Verdict.SKIPPED)
    return AppReport(str(key), Verdict.NOT_COMPARED, f"its sources or its cluster gave no answer within {TIMEOUT} s")


def _remarks(manager: Manager) -> tuple[Remark, ...]:
    assert manager.settings
    return audit(manager.settings, manager.health.problems)


def log_report(report: AppReport) -> None:
    say = log.warning if report.verdict == Verdict.DIFFERENT else log.info
    findings = list(report.lines())
    say("shadow report", verdict=report.verdict.value, sync=report.sync, health=report.health, findings=findings)


async def keep_reporting(shadow: Shadow, manager: Manager) -> None:
    """On all but the apps, whose reports come from their reconciler."""
    async with background_tasks() as tasks:
        tasks.start_soon(_keep_comparing_sets, manager, shadow)
        await keep_auditing(manager)


async def _keep_comparing_sets(manager: Manager, shadow: Shadow) -> NoReturn:
    known: tuple[AppReport, ...] = ()
    while True:
        while manager.not_ready:
            await anyio.sleep(_LOOK_EVERY)
        reports = await set_reports(manager)
        for report in reports:
            if report not in known:
                with structlog.contextvars.bound_contextvars(applicationset=report.name):
                    shadow.on_report(report)
        known = reports
        await anyio.sleep(_SETS_EVERY)


async def keep_auditing(manager: Manager) -> NoReturn:
    known: tuple[Remark, ...] = ()
    while manager.settings is None:
        await anyio.sleep(_LOOK_EVERY)
    while True:
        remarks = _remarks(manager)
        for remark in remarks:
            if remark not in known:
                (log.warning if remark.unsupported else log.info)("shadow remark", finding=str(remark))
        known = remarks
        await anyio.sleep(_AUDIT_EVERY)
