import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from reconciler.cli import flags
from reconciler.model.errors import LockstepError

if TYPE_CHECKING:
    from reconciler.explain.results import Preview
    from reconciler.kube.client import KubeClient

_SAME, _DIFFERENT, _TROUBLE = 0, 1, 2


def diff(
    app: flags.App,
    revision: flags.Revision = "",
    local: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A checkout of the repository, or the source's folder in one.")
    ] = None,
    output: Annotated[
        Literal["markdown", "json", "yaml"] | None, typer.Option("--output", "-o", help="The format.")
    ] = None,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
    control_namespace: flags.ControlNamespace = "",
    allow_exec: flags.AllowExec = False,
    plugins: flags.Plugins = None,
) -> None:
    """Preview what a sync would change.

    Exits with 0 if nothing differs, 1 if something does, and 2 on an error or if the sync would be refused.
    """
    import traceback

    from reconciler.cli.session import app_key, inspecting, run
    from reconciler.cli.terminal import print_error
    from reconciler.explain.apps import read_app

    if revision and local:
        raise typer.BadParameter("it cannot go with --local", param_hint="--revision")
    key = app_key(app, namespace)

    async def work(client: "KubeClient") -> "Preview":
        found = await read_app(client, key)
        async with inspecting(client, found, control_namespace, allow_exec=allow_exec, plugins=plugins) as inspector:
            return await inspector.diff(found, revision=revision, local=local)

    try:
        preview = run(kubeconfig, context, work)
    except LockstepError as error:
        print_error(str(error))
        raise typer.Exit(_TROUBLE) from None
    except Exception:  # Python's own exit code would pass for a difference
        traceback.print_exc(file=sys.stderr)
        raise typer.Exit(_TROUBLE) from None
    _show(key.name, preview, output)
    if preview.errors or any(each.problem for each in preview.objects):
        raise typer.Exit(_TROUBLE)
    raise typer.Exit(_DIFFERENT if preview.objects else _SAME)


def _show(name: str, preview: "Preview", output: str | None) -> None:
    from reconciler.cli.diff_views import markdown, show_preview
    from reconciler.cli.session import print_data
    from reconciler.cli.terminal import Terminal, print_error, print_notes

    if output == "markdown":
        Terminal().write(markdown(name, preview))
    elif output:
        print_data(Terminal(), preview, output)
    else:
        show_preview(Terminal(), preview)
        print_notes(preview.notes)
    for error in preview.errors:
        print_error(error)
