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
    sets: Annotated[bool, typer.Option("--sets", help="Only the ApplicationSets, in any format.")] = False,
    watch: flags.Watch = False,
    output: flags.Output = None,
    namespace: flags.Namespace = "argocd",
    *,
    target: Target,
) -> None:
    """List apps and ApplicationSets with their status."""
    from reconciler.cli import session
    from reconciler.cli.listing import Listing

    listing = Listing("" if all_namespaces else namespace, selector, project, output or "")
    if sets and watch:
        raise typer.BadParameter("it cannot go with --sets", param_hint="--watch")
    session.run(target, listing.show_sets if sets else listing.follow if watch else listing.show)


def get(
    app: flags.AppOrSet,
    events: Annotated[bool, typer.Option("--events", help="Also show the events of its objects.")] = False,
    watch: flags.Watch = False,
    output: flags.Output = None,
    namespace: flags.Namespace = "argocd",
    control_namespace: flags.ControlNamespace = "",
    allow_exec: flags.AllowExec = False,
    *,
    target: Target,
) -> None:
    """Show an app or a set, and its objects, down to Pods."""
    from reconciler.cli import session
    from reconciler.cli.client import LocalOptions
    from reconciler.cli.inspecting import Inspection, Reporter
    from reconciler.cli.sets import SetReporter
    from reconciler.model.application_set import names_set

    key, reporter = session.subject_key(app, namespace), Reporter(output or "", events)
    inspection = Inspection(target, LocalOptions(control_namespace, allow_exec))
    if not names_set(key):
        inspection.run(key, reporter.follow if watch else reporter.show)
    elif events:
        raise typer.BadParameter("it is for apps: get one of the set's", param_hint="--events")
    else:
        inspection.run_on_set(key, SetReporter(output or "", watch).show)


def why(
    app: flags.AppOrSet,
    output: Annotated[Literal["json", "yaml"] | None, typer.Option("--output", "-o", help="The format.")] = None,
    namespace: flags.Namespace = "argocd",
    control_namespace: flags.ControlNamespace = "",
    allow_exec: flags.AllowExec = False,
    plugins: flags.Plugins = None,
    *,
    target: Target,
) -> None:
    """Say why an app or a set is waiting, held or unwell."""
    from reconciler.cli import session, terminal, views
    from reconciler.cli.client import LocalOptions
    from reconciler.cli.inspecting import Inspection
    from reconciler.model.application_set import names_set

    inspection = Inspection(target, LocalOptions(control_namespace, allow_exec, plugins))
    if names_set(key := session.subject_key(app, namespace)):
        explanation = inspection.run_on_set(key, lambda _, inspector, found: inspector.set_why(found))
    else:
        explanation = inspection.run(key, lambda _, inspector, found: inspector.why(found))
    if output:
        terminal.Terminal().data(explanation, output)
    else:
        views.show_explanation(terminal.Terminal(), explanation)
        terminal.print_notes(explanation.notes)


def diff(
    app: flags.AppOrSet,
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
    """Preview what a sync, or a set, would change.

    Exits with 0 if nothing differs, 1 if something does, and 2 on an error or if the sync would be refused.
    """
    import traceback

    from reconciler.cli import diff_views, session, terminal
    from reconciler.cli.client import LocalOptions
    from reconciler.cli.inspecting import Inspection
    from reconciler.model.application_set import names_set

    if revision and local:
        raise typer.BadParameter("it cannot go with --local", param_hint="--revision")
    target.refuse_with_server(local=local)
    key = session.subject_key(app, namespace)
    inspection = Inspection(target, LocalOptions(control_namespace, allow_exec, plugins))
    try:
        if names_set(key):
            preview = inspection.run_on_set(
                key, lambda _, inspector, found: inspector.set_diff(found, revision=revision, local=local)
            )
        else:
            preview = inspection.run(
                key,
                lambda _, inspector, found: inspector.diff(
                    found, revision=revision, local=local, children=not no_children
                ),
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
