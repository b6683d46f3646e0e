"""The settings of the control namespace that Lockstep does not support, or treats differently."""

import os
from collections.abc import Iterator, Sequence

from reconciler.explain.shadow.report import Remark
from reconciler.kube import cloudlogin
from reconciler.kube.clustersecret import plugin_of
from reconciler.kube.execplugin import ExecPlugin
from reconciler.model.project import Project
from reconciler.settings import Settings

_IN_IMAGE = "LOCKSTEP_IN_IMAGE"  # the image sets it, so those built from it have it too
# The programs of the image that could print a credential.
_IMAGE_PROGRAMS = frozenset(
    [folder + name for name in ("sh", "bash", "cat", "echo", "env", "printf") for folder in ("", "/bin/", "/usr/bin/")]
    + [folder + name for name in ("python", "python3") for folder in ("", "/usr/local/bin/")]
)


def audit(settings: Settings, more: Sequence[str]) -> tuple[Remark, ...]:
    """`more` are problems with health scripts."""
    remarks = [*_of_problems(settings, more), *_of_plugins(settings), *(Remark(*note) for note in settings.notes)]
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


def _of_plugins(settings: Settings) -> Iterator[Remark]:
    """Judges by the image, since the machine that runs shadow mode often has programs that the controller will lack."""
    in_image = bool(os.environ.get(_IN_IMAGE))
    for server, cluster in sorted(settings.clusters.items()):
        if cluster.skipped or not (plugin := plugin_of(server, cluster.config)):
            continue
        setting = f"the Secret of cluster {cluster.name}"
        if problem := _problem_in_image(plugin, in_image):
            yield Remark(setting, f"its apps are not synced: {problem}", unsupported=True)
        elif plugin.command in _IMAGE_PROGRAMS:
            yield Remark(setting, f"Lockstep's image has {plugin.command}, but may lack what that runs or reads")


def _problem_in_image(plugin: ExecPlugin, in_image: bool) -> str:
    if plugin.is_installed() if in_image else plugin.command in _IMAGE_PROGRAMS:
        return ""
    if not plugin.has_stand_in:
        return (
            f"Lockstep's image lacks the program {plugin.command}. "
            f"To fix: use {cloudlogin.COMMAND}, which is built in, or add the program to the image"
        )
    try:
        cloudlogin.check_supported(plugin.args, {**(os.environ if in_image else {}), **dict(plugin.env)})
        if in_image:
            cloudlogin.check_installed(plugin.args[0])
    except cloudlogin.LoginError as error:
        return f"{cloudlogin.COMMAND}: {error}"
    return ""
