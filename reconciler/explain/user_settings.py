"""The settings as far as a user may read them, made safe to use on that user's machine."""

import re
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path

from msgspec import structs

from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError
from reconciler.kube.resource import APP_PROJECTS, CONFIG_MAPS, SECRETS
from reconciler.model.application import Application
from reconciler.model.objects import Obj
from reconciler.model.project import Project
from reconciler.settings import SECRET_TYPE, SETTINGS_CONFIG_MAPS, Settings, read_settings

_HARMLESS_BUILD_OPTIONS = re.compile(r"(?:\s*(?:--enable-helm|--(?:load[-_]restrictor|reorder)[= ]\w+))*\s*")


@dataclass(frozen=True)
class Machine:
    """How to work without a controller at hand."""

    plugins: Path | None = None
    # Whoever can write to a namespace can put settings there, so by default they start no program here.
    allow_exec: bool = False


@dataclass(frozen=True)
class KnownSettings:
    settings: Settings
    gaps: list[str] = field(default_factory=list)  # in what ways a preview may differ from the controller's view
    has_secrets: bool = True
    allow_exec: bool = True
    has_projects: bool = True


async def read_as_user(client: KubeClient, namespace: str, app: Application, machine: Machine) -> KnownSettings:
    """Raises KubeError, but not for a lack of rights."""
    paths = {name: CONFIG_MAPS.path(namespace, name) for name in SETTINGS_CONFIG_MAPS}
    paths |= {"secrets": SECRETS.path(namespace), "projects": APP_PROJECTS.path(namespace)}
    found: dict[str, Obj] = {}
    refused: set[str] = set()
    for name, path in paths.items():
        params = {"labelSelector": SECRET_TYPE} if name == "secrets" else None
        try:
            found[name] = await client.json("GET", path, params=params)
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                refused.add(name)
            elif error.status != HTTPStatus.NOT_FOUND:
                raise
    gaps = []
    if "argocd-cm" in refused:
        gaps.append(f"You may not read argocd-cm in {namespace}, so this assumes the default settings.")
    if "argocd-cm" in found and not machine.allow_exec:
        found["argocd-cm"] = _without_programs(found["argocd-cm"], gaps)
    secrets, projects = (found.get(name, {}).get("items") or [] for name in ("secrets", "projects"))
    settings = read_settings(found, secrets, projects, machine.plugins)
    project = settings.projects.get(app.project)
    if "projects" in refused:
        gaps.append(f"You may not list the AppProjects in {namespace}, so the limits of {app.project} are not checked.")
        project = _unlimited(app.project)
    elif "secrets" in refused and isinstance(project, Project):
        # A repository Secret may be what permits them.
        project = project.with_scoped((source.get("repoURL") or "" for source in app.sources.items), ())
    if project:
        settings = replace(settings, projects={**settings.projects, app.project: project})
    return KnownSettings(settings, gaps, "secrets" not in refused, machine.allow_exec, "projects" not in refused)


def _unlimited(name: str) -> Project:
    """The user's own rights still bound every read."""
    stock = Project.stock_default()
    return Project(name, structs.replace(stock.spec, source_namespaces=("*",)))


def _without_programs(config_map: Obj, gaps: list[str]) -> Obj:
    data = dict(config_map.get("data") or {})
    for name, value in list(data.items()):
        is_option = name.startswith("kustomize.buildOptions")
        if name.startswith("kustomize.path") or (is_option and not _HARMLESS_BUILD_OPTIONS.fullmatch(value)):
            del data[name]
            gaps.append(f"{name} in argocd-cm could start programs on this machine: it counts only with --allow-exec.")
    return config_map | {"data": data}
