"""The commands that show apps: list, get, why, diff and history."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from reconciler.cli import flags
from reconciler.cli.target import Target
from reconciler.model.errors import LockstepError

_SAME, _DIFFERENT, _TROUBLE = 0, 1, 2  # the exit codes of diff


def list_(
    selector: flags.Selector = "",
    project: Annotated[
        str, typer.Option("--project", "-p", metavar="NAME", help="Only this project's apps.", show_default=False)
    ] = "",
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Apps in every namespace.")] = False,
    watch: flags.Watch = False,
    output: flags.Output = None,
    namespace: flags.Namespace = "argocd",
    *,
    target: Target,
) -> None:
    """List apps with their sync and health status."""
    from reconciler.cli import session
    from reconciler.cli.listing import Listing

    listing = Listing("" if all_namespaces else namespace, selector, project, output or "")
    session.run(target, listing.follow if watch else listing.show)


def get(
    app: flags.App,
    events: Annotated[bool, typer.Option("--events", help="Also show the events of its objects.")] = False,
    watch: flags.Watch = False,
    output: flags.Output = None,
    namespace: flags.Namespace = "argocd",
    control_namespace: flags.ControlNamespace = "",
    allow_exec: flags.AllowExec = False,
    *,
    target: Target,
) -> None:
    """Show an app and its objects, down to Pods."""
    from reconciler.cli import session
    from reconciler.cli.client import LocalOptions
    from reconciler.cli.inspecting import Inspection, Reporter

    reporter = Reporter(output or "", events)
    inspection = Inspection(target, LocalOptions(control_namespace, allow_exec))
    inspection.run(session.app_key(app, namespace), reporter.follow if watch else reporter.show)


def why(
    app: flags.App,
    output: Annotated[Literal["json", "yaml"] | None, typer.Option("--output", "-o", help="The format.")] = None,
    namespace: flags.Namespace = "argocd",
    control_namespace: flags.ControlNamespace = "",
    allow_exec: flags.AllowExec = False,
    plugins: flags.Plugins = None,
    *,
    target: Target,
) -> None:
    """Say why an app is waiting, held or unwell."""
    from reconciler.cli import session, terminal, views
    from reconciler.cli.client import LocalOptions
    from reconciler.cli.inspecting import Inspection

    inspection = Inspection(target, LocalOptions(control_namespace, allow_exec, plugins))
    explanation = inspection.run(session.app_key(app, namespace), lambda _, inspector, found: inspector.why(found))
    if output:
        terminal.Terminal().data(explanation, output)
    else:
        views.show_explanation(terminal.Terminal(), explanation)
        terminal.print_notes(explanation.notes)


def diff(
    app: flags.App,
    revision: flags.Revision = "",
    local: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A checkout of the repository, or the source's folder in one.")
    ] = None,
    no_children: flags.NoChildren = False,
    output: Annotated[
        Literal["markdown", "json", "yaml"] | None, typer.Option("--output", "-o", help="The format.")
    ] = None,
    namespace: flags.Namespace = "argocd",
    control_namespace: flags.ControlNamespace = "",
    allow_exec: flags.AllowExec = False,
    plugins: flags.Plugins = None,
    *,
    target: Target,
) -> None:
    """Preview what a sync would change.

    Exits with 0 if nothing differs, 1 if something does, and 2 on an error or if the sync would be refused.
    """
    import traceback

    from reconciler.cli import diff_views, session, terminal
    from reconciler.cli.client import LocalOptions
    from reconciler.cli.inspecting import Inspection

    if revision and local:
        raise typer.BadParameter("it cannot go with --local", param_hint="--revision")
    target.refuse_with_server(local=local)
    key = session.app_key(app, namespace)
    inspection = Inspection(target, LocalOptions(control_namespace, allow_exec, plugins))
    try:
        preview = inspection.run(
            key,
            lambda _, inspector, found: inspector.diff(found, revision=revision, local=local, children=not no_children),
        )
    except LockstepError as error:
        terminal.print_error(str(error))
        raise typer.Exit(_TROUBLE) from None
    except Exception:  # Python's own exit code would pass for a difference
        traceback.print_exc()
        raise typer.Exit(_TROUBLE) from None
    diff_views.print_preview(key.name, preview, output)
    if preview.errors or any(each.problem for each in preview.objects):
        raise typer.Exit(_TROUBLE)
    raise typer.Exit(_DIFFERENT if preview.objects else _SAME)


def history(
    app: flags.App,
    output: Annotated[
        Literal["json", "yaml", "wide"] | None, typer.Option("--output", "-o", help="The format.")
    ] = None,
    namespace: flags.Namespace = "argocd",
    control_namespace: flags.ControlNamespace = "",
    *,
    target: Target,
) -> None:
    """List the revisions that an app was synced to."""
    from reconciler.cli import session, terminal, views
    from reconciler.cli.client import LocalOptions
    from reconciler.cli.inspecting import Inspection

    key, inspection = session.app_key(app, namespace), Inspection(target, LocalOptions(control_namespace))
    entries = inspection.run(key, lambda _, inspector, found: inspector.history(found)).entries
    if output in ("json", "yaml"):
        terminal.Terminal().data(entries, output)
    elif entries:
        views.show_history(terminal.Terminal(), entries, wide=output == "wide")
    else:
        terminal.print_notes([f"{key.name} has no history: an entry is made by each full sync that succeeds."])
