"""Where an app command goes: to Kubernetes with a kubeconfig, or to Lockstep's API with a token."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer


@dataclass(frozen=True)
class Target:
    """Each field is a flag of every command that has a parameter `target`."""

    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="As for kubectl: by default $KUBECONFIG or ~/.kube/config.")
    ] = None
    context: Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig context to use.")] = None
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="Go through Lockstep's API, and use no kubeconfig.")
    ] = None
    token: Annotated[str | None, typer.Option(metavar="TEXT", help="A Kubernetes token, for --server.")] = field(
        default=None, repr=False
    )
    token_file: Annotated[Path | None, typer.Option(metavar="FILE", help="A file that holds the token.")] = None
    certificate_authority: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CA of --server, in place of the system's.")
    ] = None

    def __post_init__(self) -> None:
        self.refuse_with_server(kubeconfig=self.kubeconfig, context=self.context)
        has_token, has_file = self.token is not None, self.token_file is not None
        if self.server is not None and has_token == has_file:
            raise typer.BadParameter("it takes either --token or --token-file", param_hint="--server")
        # A pipeline whose variable for the server is empty must not act on whatever a kubeconfig names.
        if self.server is None and (has_token or has_file or self.certificate_authority):
            raise typer.BadParameter("a token or --certificate-authority needs it", param_hint="--server")

    def refuse_with_server(self, **given: object) -> None:
        """For flags that mean something only on this machine."""
        for name, value in given.items():
            if value and self.server is not None:
                flag = "--" + name.replace("_", "-")
                raise typer.BadParameter("it cannot go with --server or LOCKSTEP_SERVER", param_hint=flag)


FLAGS = inspect.signature(Target).parameters


def with_target_flags(command: Callable[..., None]) -> Callable[..., None]:
    own = dict(inspect.signature(command).parameters)
    if (taken := own.pop("target", None)) is None or taken.annotation is not Target:
        return command

    @functools.wraps(command)
    def run(**given: Any) -> None:
        target = Target(**{name: given.pop(name) for name in FLAGS})
        command(target=target, **given)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own.values(), *FLAGS.values())]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
