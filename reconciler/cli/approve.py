import sys
import time
from http import HTTPStatus
from typing import Annotated

import typer

from reconciler.cli.flags import Context, Namespace, UserKubeconfig
from reconciler.model.errors import LockstepError


def approve(
    app: Annotated[str, typer.Argument(help="The Application.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. A script is never asked.")] = False,
    namespace: Namespace = "argocd",
    kubeconfig: UserKubeconfig = None,
    context: Context = None,
) -> None:
    """Let an app's held deletions go ahead."""
    import anyio

    from reconciler.control.applications import APPLICATIONS
    from reconciler.kube.client import KubeClient
    from reconciler.kube.config import load_user_connection
    from reconciler.kube.errors import ApiError
    from reconciler.model.application import Application
    from reconciler.sync.approval import approved, awaiting_approval

    async def ask_and_approve() -> None:
        path, shown = APPLICATIONS.path(namespace, app), ""
        async with KubeClient(load_user_connection(kubeconfig, context)) as client:
            while True:
                found = Application(await client.json("GET", path))
                if not (waiting := awaiting_approval(found)):
                    raise LockstepError(f"{app} has no deletion that waits for approval")
                if shown and shown != waiting:
                    raise LockstepError(f"what {app} would delete has just changed: look at it again")
                if not shown:
                    print(shown := waiting)
                    if not yes and sys.stdin.isatty():
                        typer.confirm("Delete them?", abort=True)
                try:
                    await client.request("PUT", path, body=approved(found, time.time()).raw)
                    return
                except ApiError as error:
                    if error.status != HTTPStatus.CONFLICT:
                        raise

    anyio.run(ask_and_approve)
    print(f"Approved the deletions of {app}.")
