"""`lockstep render`: the objects of a local folder or of an ApplicationSet, with no cluster."""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from reconciler.model.errors import LockstepError

if TYPE_CHECKING:
    from reconciler.model.objects import Obj
    from reconciler.sources.options import RenderOptions


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Many = list[str] | None
_FOR_SETS = ("folder", "output", "repo_root", "repo", "clusters")


def render(
    context: typer.Context,
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="DIR|FILE", help="The source; with --app, its repository. Or a file of ApplicationSets."
        ),
    ],
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o", help="JSON is one array.")] = "yaml",
    app: Annotated[Path | None, _option("FILE", "Take the sources and names from this Application.")] = None,
    name: Annotated[str, _option("NAME", "The app's name, and so Helm's release. Default: the folder's.")] = "",
    namespace: Annotated[str, _option("NAME", "The destination namespace.", "--namespace", "-n")] = "",
    repo_root: Annotated[Path | None, _option("DIR", "Default: the enclosing Git work tree, or else DIR.")] = None,
    repo: Annotated[Many, _option("URL=DIR", "Where another repository is checked out.")] = None,
    clusters: Annotated[Path | None, _option("FILE", "ApplicationSet: the cluster Secrets.")] = None,
    revision: Annotated[str | None, _option("TEXT", "For ARGOCD_APP_REVISION. Default: the work tree's HEAD.")] = None,
    kube_version: Annotated[str, _option("X.Y.Z", "The cluster's version, for charts and plugins.")] = "",
    api_versions: Annotated[Many, _option("GROUP/VERSION[/KIND]", "An API that the cluster has.")] = None,
    settings: Annotated[Path | None, _option("FILE", "An argocd-cm ConfigMap, for Helm and Kustomize options.")] = None,
    recurse: Annotated[bool, typer.Option("--recurse", "-R", help="Directory: read subfolders too.")] = False,
    include: Annotated[str, _option("GLOB", "Directory: read only these files.")] = "",
    exclude: Annotated[str, _option("GLOB", "Directory: leave out these files.")] = "",
    ext_var: Annotated[Many, _option("NAME=VALUE", "Jsonnet: an external variable.")] = None,
    tla: Annotated[Many, _option("NAME=VALUE", "Jsonnet: a top-level argument.")] = None,
    lib: Annotated[Many, _option("PATH", "Jsonnet: a library folder, from the repository's root.")] = None,
    values: Annotated[
        Many, _option("FILE", "Helm: a value file, from here or else from DIR.", "--values", "-f")
    ] = None,
    set_: Annotated[Many, _option("NAME=VALUE", "Helm: one parameter.", "--set")] = None,
    set_string: Annotated[Many, _option("NAME=VALUE", "Helm: one parameter that stays a string.")] = None,
    set_file: Annotated[Many, _option("NAME=FILE", "Helm: one parameter from a file.")] = None,
    image: Annotated[Many, _option("[OLD=]IMAGE", "Kustomize: an image override.")] = None,
    plugins: Annotated[Path | None, _option("DIR", "Config management plugins, as DIR/*/plugin.yaml.")] = None,
    plugin: Annotated[str, _option("NAME", "Render with this plugin, rather than by discovery.")] = "",
    plugin_env: Annotated[Many, _option("NAME=VALUE", "Plugin: a variable, passed as ARGOCD_ENV_NAME.")] = None,
) -> None:
    """Print the objects of a local folder, or the Applications of an ApplicationSet."""
    import anyio

    from reconciler.model.render import Capabilities
    from reconciler.sources import local
    from reconciler.sources.tree import OutsideRepositoryError

    others = {pair["name"]: Path(pair["value"]) for pair in _pairs("--repo", repo)}
    is_set = folder.exists() and not folder.is_dir() and not app
    for each in (None if is_set else folder, repo_root, *others.values()):
        if each is not None and not each.is_dir():
            raise LockstepError(f"{each} is not a folder" if each.exists() else f"{each} does not exist")
    root = repo_root or local.repository_root(folder)
    if is_set:
        from reconciler.cli.render_set import Repositories, render_sets

        for option in context.command.params:
            source = context.get_parameter_source(option.name or "")
            if source and source.name == "COMMANDLINE" and option.name not in _FOR_SETS:
                raise typer.BadParameter(f"it is for a folder, and {folder} is a file", param_hint=option.opts[0])
        repositories = Repositories(root if root.is_dir() else None, others, _warn)
        _print(anyio.run(render_sets, folder, clusters, repositories), output)
        return
    if clusters:
        raise typer.BadParameter("it is for a file of ApplicationSets", param_hint="--clusters")
    if app:
        request = local.request_for_application(local.read_object(app, "Application"))
    else:
        request = local.request_for_folder(folder, root)
    refs: dict[str, Path] = {}
    jsonnet = {"extVars": _pairs("--ext-var", ext_var), "tlas": _pairs("--tla", tla), "libs": lib}
    flags = {
        "directory": {"recurse": recurse, "include": include, "exclude": exclude, "jsonnet": jsonnet},
        "helm": {
            "valueFiles": [_helm_file(file, refs) for file in values or ()],
            "parameters": _pairs("--set", set_) + _pairs("--set-string", set_string, forceString=True),
            "fileParameters": [
                {"name": pair["name"], "path": _helm_file(pair["value"], refs)}
                for pair in _pairs("--set-file", set_file)
            ],
        },
        "kustomize": {"images": image},
        "plugin": {"name": plugin, "env": _pairs("--plugin-env", plugin_env)},
    }
    request = dataclasses.replace(
        request,
        app_name=name or request.app_name,
        instance=name or request.instance,
        destination_namespace=namespace or request.destination_namespace,
        sources=_with_flags(request.sources, flags),
        capabilities=Capabilities(kube_version, tuple(sorted(api_versions or ()))),
    )
    checkouts = local.Checkouts(root, others, revision, refs)
    try:
        objects = anyio.run(local.render_local, request, checkouts, _options(settings, plugins), _warn)
    except OutsideRepositoryError as error:
        raise LockstepError(f"{error} (its root is taken to be {root}; --repo-root sets another)") from None
    if not objects:
        _warn(f"{folder} has no objects" + ("" if recurse or app else "; subfolders need --recurse"))
    _print(objects, output)


def _warn(text: str) -> None:
    print(f"lockstep: {text}", file=sys.stderr)


def _pairs(flag: str, arguments: Many, **more: bool) -> list[Obj]:
    split = [argument.partition("=") for argument in arguments or ()]
    if not all(name and equals for name, equals, _ in split):
        raise typer.BadParameter("expected NAME=VALUE", param_hint=flag)
    return [{"name": name, "value": value, **more} for name, _, value in split]


def _helm_file(argument: str, refs: dict[str, Path]) -> str:
    """A file that the user names may lie anywhere, so its folder becomes a `$ref`."""
    if not (file := Path(argument).resolve()).is_file():
        return argument
    refs[ref := f"flag-{len(refs) + 1}"] = file.parent
    return f"${ref}/{file.name.replace('$', '$$')}"


def _with_flags(sources: tuple[Obj, ...], flags: Obj) -> tuple[Obj, ...]:
    from reconciler.sources.specs import is_only_ref

    if _overlay({}, flags) and sum(not is_only_ref(source) for source in sources) > 1:
        raise LockstepError("the app has several sources, so set the options of each in the Application, not by flags")
    return tuple(source if is_only_ref(source) else _overlay(source, flags) for source in sources)


def _overlay(fields: Obj, flags: Obj) -> Obj:
    """Flags that were given replace a field, or add to its list."""
    result = dict(fields)
    for name, value in flags.items():
        present = fields.get(name)
        if isinstance(value, dict):
            value = _overlay(present if isinstance(present, dict) else {}, value)
        elif value and isinstance(present, list):
            value = present + value
        if value:
            result[name] = value
    return result


def _options(settings: Path | None, plugins: Path | None) -> RenderOptions:
    from reconciler.sources.local import read_object
    from reconciler.sources.options import RenderOptions

    data = (read_object(settings, "ConfigMap").get("data") if settings else None) or {}
    if not isinstance(data, dict) or not all(isinstance(value, str) for value in data.values()):
        raise LockstepError(f"{settings}: data must map names to strings; quote true and false")
    return dataclasses.replace(RenderOptions.from_settings(data, plugins), mask_messages=False)


def _print(objects: list[Obj], output: str) -> None:
    from reconciler.sources.yamlwrite import write_yaml

    if output == "json":
        text = json.dumps(objects, indent=2, ensure_ascii=False, sort_keys=True) + "\n"
    else:
        text = write_yaml(objects)
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
