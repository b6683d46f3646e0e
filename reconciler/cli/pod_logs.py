"""`lockstep logs`."""

from typing import Annotated

import typer

from reconciler.cli import flags
from reconciler.cli.target import Target


def logs(
    app: flags.App,
    resource: Annotated[
        str, typer.Argument(metavar="[KIND/NAME]", help="A Pod, workload or hook of the app.", show_default=False)
    ] = "",
    container: Annotated[
        str, typer.Option("--container", "-c", metavar="NAME", help="Only this container.", show_default=False)
    ] = "",
    tail: Annotated[int, typer.Option(metavar="N", help="How many of each container's last lines.")] = 200,
    previous: Annotated[bool, typer.Option("--previous", help="The run before the last restart.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the containers end.")] = False,
    namespace: flags.Namespace = "argocd",
    control_namespace: flags.ControlNamespace = "",
    allow_exec: flags.AllowExec = False,
    *,
    target: Target,
) -> None:
    """Print the logs of an app's Pods and hooks."""
    from reconciler.cli import session, terminal
    from reconciler.cli.client import LocalOptions
    from reconciler.cli.inspecting import Inspection
    from reconciler.explain import results
    from reconciler.explain.log_query import LogQuery

    try:
        query = LogQuery(resource, container, tail, previous, follow)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    out, several, failed = terminal.Terminal(), False, False

    async def show(message: results.LogMessage) -> None:
        nonlocal several, failed
        match message:
            case results.LogStart():
                several = len(message.containers) > 1
                terminal.print_notes(message.notes)
            case results.LogLines():
                out.log(message.lines, f"[{message.container}] " if several else "")
            case results.LogNote():
                terminal.print_notes([message.text])
            case results.LogEnd():
                failed = message.failed

    inspection = Inspection(target, LocalOptions(control_namespace, allow_exec))
    inspection.run(session.app_key(app, namespace), lambda _, inspector, found: inspector.logs(found, query, show))
    if failed:
        raise typer.Exit(1)
