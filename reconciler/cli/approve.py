import sys
from typing import Annotated

import typer

from reconciler.cli import flags
from reconciler.model.errors import LockstepError


def approve(
    app: flags.App,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. A script is never asked.")] = False,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Let an app's held deletions go ahead."""
    from reconciler.cli.session import app_key, run
    from reconciler.cli.terminal import Terminal
    from reconciler.cli.views import show_hold
    from reconciler.insight import actions
    from reconciler.insight.apps import read_app
    from reconciler.sync.approval import awaiting_approval

    key, out = app_key(app, namespace), Terminal()
    found = run(kubeconfig, context, lambda client: read_app(client, key))
    if not (shown := awaiting_approval(found)):
        raise LockstepError(f"{key.name} has no deletion that waits for approval")
    show_hold(out, shown)
    if not yes and sys.stdin.isatty() and not typer.confirm("Delete them?", err=True):
        raise LockstepError("nothing was approved")
    run(kubeconfig, context, lambda client: actions.approve(client, key, shown))
    out.line(f"Approved the deletions of {key.name}.")
