from typing import Annotated

import typer

from reconciler.cli import flags


def list(
    selector: flags.Selector = "",
    project: Annotated[
        str, typer.Option("--project", "-p", metavar="NAME", help="Only this project's apps.", show_default=False)
    ] = "",
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Apps in every namespace.")] = False,
    watch: flags.Watch = False,
    output: flags.Output = None,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
) -> None:
    """List apps with their sync and health status."""
    from reconciler.cli.listing import Listing
    from reconciler.cli.session import run

    listing = Listing("" if all_namespaces else namespace, selector, project, output or "")
    run(kubeconfig, context, listing.follow if watch else listing.show)
