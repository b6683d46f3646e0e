from typing import TYPE_CHECKING, Annotated, Literal

import typer

from reconciler.cli import flags

if TYPE_CHECKING:
    from reconciler.explain.results import Explanation
    from reconciler.kube.client import KubeClient


def why(
    app: flags.App,
    output: Annotated[Literal["json", "yaml"] | None, typer.Option("--output", "-o", help="The format.")] = None,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
    control_namespace: flags.ControlNamespace = "",
    allow_exec: flags.AllowExec = False,
    plugins: flags.Plugins = None,
) -> None:
    """Say why an app is waiting, held or unwell."""
    from reconciler.cli.session import app_key, inspecting, print_data, run
    from reconciler.cli.terminal import Terminal, print_notes
    from reconciler.cli.views import show_explanation
    from reconciler.explain.apps import read_app

    async def work(client: "KubeClient") -> "Explanation":
        found = await read_app(client, app_key(app, namespace))
        async with inspecting(client, found, control_namespace, allow_exec=allow_exec, plugins=plugins) as inspector:
            return await inspector.why(found)

    explanation = run(kubeconfig, context, work)
    if output:
        print_data(Terminal(), explanation, output)
    else:
        show_explanation(Terminal(), explanation)
        print_notes(explanation.notes)
