from typing import TYPE_CHECKING

import typer

from reconciler.cli import flags

if TYPE_CHECKING:
    from reconciler.kube.client import KubeClient


def terminate(
    app: flags.App,
    async_: flags.Async = False,
    timeout: flags.Timeout = 120,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Stop an app's running sync.

    Hooks that still run are deleted. What has been applied stays.
    """
    from reconciler.cli.follower import Follower
    from reconciler.cli.following import follow_each
    from reconciler.cli.session import Choice, run
    from reconciler.explain import actions

    async def work(client: "KubeClient", follower: Follower) -> None:
        asked, name = await actions.terminate(client, follower.key), follower.key.name
        if not asked.operation_in_progress:
            follower.out.line(f"Withdrew the sync of {name}, which had not started.")
        elif async_:
            follower.out.line(f"Asked for the sync of {name} to stop.")
        else:
            while (state := (await follower.next(asked)).operation_state).get("phase") == "Terminating":
                follower.report(f"terminating: {state.get('message', '')}")
            follower.out.line(f"Terminated the sync of {name}.")

    raise typer.Exit(
        run(kubeconfig, context, lambda client: follow_each(client, Choice([app], "", namespace), work, timeout))
    )
