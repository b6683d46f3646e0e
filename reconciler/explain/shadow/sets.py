"""What Lockstep's ApplicationSet controller would do with each set, were it to take over now."""

from collections.abc import Iterator, Mapping

from queues.tasks import for_each
from reconciler.diff import IgnoreRules, changes
from reconciler.explain.set_forecast import SetForecast
from reconciler.explain.set_preview import Fleet, Moves, SetPreviewer
from reconciler.explain.set_summary import set_key_of
from reconciler.explain.sets import list_our_sets
from reconciler.explain.shadow.report import AppReport, Remark, Verdict
from reconciler.explain.user_settings import KnownSettings
from reconciler.generators.templates import TemplateError
from reconciler.kube.errors import KubeError
from reconciler.manager.manager import Manager
from reconciler.model.application import Application
from reconciler.model.application_set import ApplicationSet
from reconciler.model.conditions import some_of
from reconciler.model.errors import InvalidSpecError, LockstepError


async def set_reports(manager: Manager) -> tuple[AppReport, ...]:
    """For a manager that is ready."""
    assert manager.settings
    try:
        sets = await list_our_sets(manager.client, manager.config.namespace, manager.settings)
    except KubeError as error:
        owners = {key for _, record in manager.applications.records() if (key := set_key_of(record.open()))}
        return tuple(AppReport(str(key), Verdict.NOT_COMPARED, f"it cannot be read: {error}") for key in sorted(owners))
    fleet, reports = Fleet(manager.client, manager.applications), []
    previewer = SetPreviewer(manager.generators, KnownSettings(manager.settings), fleet)

    async def report(appset: ApplicationSet) -> None:
        name = str(appset.command_key)
        try:
            if not manager.applications.covers(appset.key):
                raise InvalidSpecError(f"application.namespaces lacks {appset.key.namespace}")
            would = tuple(_would(*await previewer.forecast(appset, Moves())))
        except (InvalidSpecError, TemplateError) as error:
            remark = Remark("its spec", f"no app is created, changed or deleted, because {error}", unsupported=True)
            reports.append(AppReport(name, Verdict.DIFFERENT, settings=(remark,)))
        except LockstepError as error:
            reports.append(AppReport(name, Verdict.NOT_COMPARED, f"it cannot be generated: {error}"))
        else:
            reports.append(AppReport(name, Verdict.DIFFERENT if would else Verdict.SAME, would=would))

    await for_each([each for each in sets if each.deleted_at is None], report, at_once=4)
    return tuple(sorted(reports, key=lambda each: each.name))


def _would(found: SetForecast, live: Mapping[str, Application]) -> Iterator[str]:
    """Fields are named, and never their values."""
    held = {each.uid for each in found.held.waiting}
    if created := [app.key.name for app in found.plan.creations]:
        yield f"create {some_of(created)}"
    alike: dict[str, list[str]] = {}
    for app in found.plan.updates:
        paths = some_of(each.path for each in changes(live[app.key.name].raw, app.raw, IgnoreRules()))
        alike.setdefault(paths or "the metadata", []).append(app.key.name)
    yield from (f"change {paths} of {some_of(names)}" for paths, names in alike.items())
    if deleted := [app.key.name for app in found.removals if app.uid not in held]:
        yield f"delete {some_of(deleted)}"
    if held:
        names = some_of(each.key.name for each in found.held.waiting)
        yield f"hold the deletion of {names}, because {'; and '.join(found.held.reasons[:3])}"
    yield from (f"leave {name or 'an app'} as it is: {why}" for name, why in sorted(found.plan.invalid.items())[:10])
