from typing import Annotated, Literal

import typer

from reconciler.cli import flags


def history(
    app: flags.App,
    output: Annotated[
        Literal["json", "yaml", "wide"] | None, typer.Option("--output", "-o", help="The format.")
    ] = None,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
) -> None:
    """List the revisions that an app was synced to."""
    from reconciler.cli.session import app_key, print_data, run
    from reconciler.cli.terminal import Terminal, print_notes
    from reconciler.cli.views import show_history
    from reconciler.explain.apps import read_app
    from reconciler.explain.summary import history as history_of

    key = app_key(app, namespace)
    entries = history_of(run(kubeconfig, context, lambda client: read_app(client, key)))
    if output in ("json", "yaml"):
        print_data(Terminal(), entries, output)
    elif entries:
        show_history(Terminal(), entries, wide=output == "wide")
    else:
        print_notes([f"{key.name} has no history: an entry is made by each full sync that succeeds."])
