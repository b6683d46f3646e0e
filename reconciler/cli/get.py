from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import flags

if TYPE_CHECKING:
    from reconciler.kube.client import KubeClient


def get(
    app: flags.App,
    events: Annotated[bool, typer.Option("--events", help="Also show the events of its objects.")] = False,
    watch: flags.Watch = False,
    output: flags.Output = None,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
    control_namespace: flags.ControlNamespace = "",
    allow_exec: flags.AllowExec = False,
) -> None:
    """Show an app and its objects, down to Pods."""
    from reconciler.cli.report import Reporter
    from reconciler.cli.session import app_key, inspecting, run
    from reconciler.explain.apps import read_app

    async def work(client: "KubeClient") -> None:
        found = await read_app(client, app_key(app, namespace))
        async with inspecting(client, found, control_namespace, allow_exec=allow_exec) as inspector:
            reporter = Reporter(inspector, output or "", events)
            await (reporter.follow(client, found) if watch else reporter.show(found))

    run(kubeconfig, context, work)
