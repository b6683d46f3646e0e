"""The settings of the control namespace that Lockstep does not support, or treats differently."""

from collections.abc import Iterator, Sequence

from reconciler.explain.shadow.report import Remark
from reconciler.model.project import Project
from reconciler.settings import Settings


def audit(settings: Settings, more: Sequence[str]) -> tuple[Remark, ...]:
    """`more` are problems with health scripts."""
    remarks = [*_of_problems(settings, more), *(Remark(*note) for note in settings.notes)]
    return tuple(sorted(remarks, key=lambda remark: not remark.unsupported))


def _of_problems(settings: Settings, more: Sequence[str]) -> Iterator[Remark]:
    if settings.fatal:
        yield Remark("argocd-cm", f"nothing is synced: {settings.fatal.removeprefix('argocd-cm: ')}", unsupported=True)
    for problem in (*settings.problems, *more):
        place, _, effect = problem.partition(": ")
        yield Remark(place, effect) if effect else Remark("a setting", problem)
    for name, project in sorted(settings.projects.items()):
        if problem := (project.refuse_unenforceable() or "") if isinstance(project, Project) else project:
            yield Remark(f"AppProject {name}", f"its apps are not synced: {problem}", unsupported=True)
