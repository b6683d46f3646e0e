from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import flags
from reconciler.model.errors import LockstepError

if TYPE_CHECKING:
    from reconciler.kube.client import KubeClient


def rollback(
    app: flags.App,
    entry: Annotated[
        int | None, typer.Argument(metavar="ID", help="From `lockstep history`. By default, the last other revision.")
    ] = None,
    prune: flags.Prune = False,
    async_: flags.Async = False,
    timeout: flags.Timeout = 0,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Sync an app to an entry of its history.

    No hooks run. Auto-sync must be off, since it would undo the rollback.
    """
    from reconciler.cli.following import run_operations
    from reconciler.cli.session import Choice, run
    from reconciler.explain import actions
    from reconciler.explain.apps import read_app
    from reconciler.explain.summary import last_other_entry
    from reconciler.model.application import AppKey, Application

    async def request(client: "KubeClient", key: AppKey, user: str) -> Application:
        chosen = last_other_entry(await read_app(client, key)) if entry is None else entry
        if chosen is None:
            raise LockstepError(f"the history of {key.name} has no other revision to go back to")
        return await actions.rollback(client, key, chosen, prune, user)

    choice = Choice([app], "", namespace)
    raise typer.Exit(run(kubeconfig, context, lambda client: run_operations(client, choice, request, async_, timeout)))
