from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import flags

if TYPE_CHECKING:
    from reconciler.kube.client import KubeClient


def refresh(
    apps: flags.Apps = None,
    selector: flags.Selector = "",
    hard: Annotated[bool, typer.Option("--hard", help="Also render again, past every cache.")] = False,
    async_: flags.Async = False,
    timeout: flags.Timeout = 120,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Have apps look for a new revision now."""
    from reconciler.cli.follower import Follower
    from reconciler.cli.following import follow_each
    from reconciler.cli.session import Choice, run
    from reconciler.explain import actions

    choice = Choice(apps or (), selector, namespace)

    async def work(client: "KubeClient", follower: Follower) -> None:
        asked = await actions.refresh(client, follower.key, hard)
        if async_:
            follower.out.line(f"Asked for a refresh of {follower.key.name}.")
        else:
            follower.conclude(await follower.refreshed(asked))

    raise typer.Exit(run(kubeconfig, context, lambda client: follow_each(client, choice, work, timeout)))
