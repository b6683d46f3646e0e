"""Sets the demo up, plays the tour, and keeps it all running."""

from pathlib import Path

import anyio

from queues.tasks import background_tasks
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.model.errors import LockstepError
from reconciler.sandbox import samples
from reconciler.sandbox.binaries import ensure_binaries
from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.controller import Controller
from reconciler.sandbox.demo.invitation import dashboard_link, suggestions, visitor_token
from reconciler.sandbox.demo.narrator import Narrator
from reconciler.sandbox.demo.tour import Tour
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.processes import Component

_TAIL = 25


async def run_demo(bin_dir: Path | None, *, once: bool) -> None:
    binaries = await ensure_binaries(bin_dir)
    narrator = Narrator()
    narrator.heading("Starting real etcd, kube-apiserver, kube-controller-manager, Redis and Git on loopback")
    narrator.verbatim("The kubelet is simulated: Pods become Ready and Jobs finish, but no containers run.")
    async with Sandbox(binaries) as sandbox:
        narrator.event("The cluster is up")
        controller = Controller(sandbox)
        try:
            async with background_tasks() as tasks:
                tasks.start_soon(sandbox.supervise, controller)
                await _show(sandbox, controller, narrator, once=once)
        except* LockstepError as failures:
            raise SandboxError(failure_report(failures, controller)) from None
        finally:
            await controller.shut_down(patience=5)  # it ends the renderers that it started


async def _show(sandbox: Sandbox, controller: Controller, narrator: Narrator, *, once: bool) -> None:
    controller.launch()
    repository = sandbox.git.create("apps")
    repository.commit(samples.files(), message="Add the sample apps")
    repository.set_webhook(f"{controller.url}/api/webhook")
    clone = repository.clone(sandbox.folder / "apps")
    token = await visitor_token(sandbox)
    await controller.start()
    narrator.event(f"`lockstep run` is up. Pushes to {repository.url} call its webhook")

    async with KubeClient(load_connection(sandbox.kubeconfig)) as client:
        await Tour(client, clone, narrator).play()
    link = await dashboard_link(controller.url, token)
    if once:
        narrator.heading("The demo passed.")
        return
    narrator.heading("Your turn")
    narrator.verbatim(suggestions(sandbox, clone.folder))
    narrator.verbatim(f"Open the dashboard, signed in:\n\n  {link}\n")
    narrator.verbatim(f"The controller's log is {controller.log}\nCtrl-C stops everything and deletes its data.")
    await anyio.sleep_forever()


def failure_report(failure: BaseException, controller: Component) -> str:
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    tail = [f"  {line}" for line in controller.log_tail(_TAIL) or ["(empty)"]]
    return "\n".join([f"the demo failed: {failure}", "The end of the controller's log:", *tail])
