from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import flags

if TYPE_CHECKING:
    from reconciler.kube.client import KubeClient


def sync(
    apps: flags.Apps = None,
    selector: flags.Selector = "",
    prune: flags.Prune = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Validate and report, and change nothing.")] = False,
    resource: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND/NAME", help="Only this object, and no hooks. Can be repeated.", show_default=False),
    ] = None,
    revision: flags.Revision = "",
    async_: flags.Async = False,
    timeout: flags.Timeout = 0,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Sync apps, and show the progress.

    Exits with 0 if the sync succeeds, 1 if it fails or a hold stops it, and 3 on a timeout. The sync goes on if this
    command ends.
    """
    from reconciler.cli.following import run_operations
    from reconciler.cli.selection import selected
    from reconciler.cli.session import Choice, run
    from reconciler.explain import actions
    from reconciler.explain.apps import read_app
    from reconciler.explain.rendering import spread_revision
    from reconciler.model.application import AppKey, Application, listed_key

    choice = Choice(apps or (), selector, namespace)

    async def request(client: "KubeClient", key: AppKey, user: str) -> Application:
        app = await read_app(client, key)
        revisions = spread_revision(app.sources.items, revision)
        keys = [listed_key(entry) for entry in app.listed_resources if not entry.get("hook")]
        refusal = f"{key.name} has no {{}}: if it is new in the source, refresh the app first"
        wish = actions.SyncChoice(prune, dry_run, revisions, tuple(selected(keys, resource or (), refusal)))
        return await actions.sync(client, key, wish, user)

    raise typer.Exit(run(kubeconfig, context, lambda client: run_operations(client, choice, request, async_, timeout)))
