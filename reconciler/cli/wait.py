from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import flags

if TYPE_CHECKING:
    from reconciler.kube.client import KubeClient


def wait(
    apps: flags.Apps = None,
    selector: flags.Selector = "",
    revision: Annotated[
        str, typer.Option(metavar="SHA", help="At this commit, or this version of a chart.", show_default=False)
    ] = "",
    sync: Annotated[bool, typer.Option("--sync", help="Until it is Synced.")] = False,
    health: Annotated[bool, typer.Option("--health", help="Until it is Healthy.")] = False,
    operation: Annotated[
        bool, typer.Option("--operation", help="Until its sync has ended; fail if that does.")
    ] = False,
    no_refresh: Annotated[bool, typer.Option("--no-refresh", help="Do not look for a new revision first.")] = False,
    timeout: flags.Timeout = 600,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Wait until apps are deployed, for a pipeline.

    Without --sync, --health or --operation it waits for all three. Exits with 0 once they hold, 1 if the sync fails
    or a hold stands in the way, and 3 on a timeout.
    """
    from reconciler.cli.follower import Follower
    from reconciler.cli.following import await_goal, follow_each
    from reconciler.cli.session import Choice, run
    from reconciler.explain.readiness import Goal

    everything = not (sync or health or operation)
    goal = Goal(sync or everything, health or everything, operation or everything, revision)
    choice = Choice(apps or (), selector, namespace)

    async def work(client: "KubeClient", follower: Follower) -> None:
        await await_goal(client, follower, goal, refresh=not no_refresh)

    raise typer.Exit(run(kubeconfig, context, lambda client: follow_each(client, choice, work, timeout)))
