import sys
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import flags
from reconciler.model.errors import LockstepError

if TYPE_CHECKING:
    from reconciler.kube.client import KubeClient


def approve(
    app: flags.App,
    resource: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND/NAME", help="Only this object. Can be repeated.", show_default=False),
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Delete nothing, and release the objects from the app.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what is held.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. A script is never asked.")] = False,
    namespace: flags.Namespace = "argocd",
    kubeconfig: flags.UserKubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Let an app's held deletions go ahead, or keep the objects."""
    from reconciler.cli.selection import selected
    from reconciler.cli.session import app_key, run, who_am_i
    from reconciler.cli.terminal import Terminal
    from reconciler.cli.views import show_hold
    from reconciler.deletion.hold import Action, Answer
    from reconciler.explain import actions
    from reconciler.explain.apps import read_app
    from reconciler.explain.summary import hold_of, summarize

    key, out = app_key(app, namespace), Terminal()
    found = run(kubeconfig, context, lambda client: read_app(client, key))
    if not (hold := hold_of(found)):
        raise LockstepError(f"{key.name} has no deletion that waits for approval")
    held = [each.ref.key for each in hold.deletions]
    only = list(selected(held, resource or (), f"{key.name} holds no deletion of {{}}"))
    show_hold(out, hold, [each for each in hold.deletions if not only or each.ref in only], keep=keep)
    if dry_run:
        return
    question = "Keep them, and release them from the app?" if keep else "Delete them?"
    if not yes and sys.stdin.isatty() and not typer.confirm(question, err=True):
        raise LockstepError("nothing was approved")

    async def answer(client: "KubeClient") -> None:
        given = Answer(Action.KEEP if keep else Action.DELETE, await who_am_i(client))
        await actions.answer_hold(client, key, summarize(found).awaiting_approval, given, only)

    run(kubeconfig, context, answer)
    out.line(
        f"Nothing is deleted: {key.name} will no longer manage these objects."
        if keep
        else f"Approved the deletions of {key.name}."
    )
    if left := len(held) - len(set(only) or held) + hold.unlisted:
        out.line(f"{left} more {'is' if left == 1 else 'are'} still held.")
