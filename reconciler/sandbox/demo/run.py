"""Sets the demo up, plays the tour, and keeps it all running for the user to try."""

import shlex
import sysconfig
from pathlib import Path

import aiohttp
import anyio

from queues.tasks import background_tasks
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.model.errors import LockstepError
from reconciler.sandbox import samples
from reconciler.sandbox.binaries import ensure_binaries
from reconciler.sandbox.cluster import CONTROL_NAMESPACE, Sandbox
from reconciler.sandbox.controller import Controller
from reconciler.sandbox.demo.narrator import Narrator
from reconciler.sandbox.demo.tour import Tour
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.manifests import account_with_role
from reconciler.sandbox.processes import Component, supervise

_TAIL = 25
_VISITOR = "demo-visitor"
_VISITOR_RULES = [
    {"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["update", "patch"]},
    {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
]


async def run_demo(bin_dir: Path | None, *, once: bool) -> None:
    binaries = await ensure_binaries(bin_dir)
    narrator = Narrator()
    narrator.heading("Starting real etcd, kube-apiserver, kube-controller-manager, Redis and Git on loopback")
    narrator.verbatim("The kubelet is simulated: Pods become Ready and Jobs finish, but no containers run.")
    async with Sandbox(binaries) as sandbox:
        narrator.event("The cluster is up")
        controller = Controller(sandbox, "--application-sets")
        try:
            async with background_tasks() as tasks:
                tasks.start_soon(supervise, [*sandbox.components, controller])
                await _show(sandbox, controller, narrator, once=once)
        except* LockstepError as failures:
            raise SandboxError(failure_report(failures, controller)) from None
        finally:
            await controller.shut_down(grace_period=5)  # it ends the renderers that it started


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
    link = await _dashboard_link(controller.url, token)
    if once:
        narrator.heading("The demo passed.")
        return
    narrator.heading("Your turn")
    narrator.verbatim(_suggestions(sandbox, clone.folder))
    narrator.verbatim(f"Open the dashboard, signed in:\n\n  {link}\n")
    narrator.verbatim(f"The controller's log is {controller.log}\nCtrl-C stops everything and deletes its data.")
    await anyio.sleep_forever()


def failure_report(failure: BaseException, controller: Component) -> str:
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    tail = [f"  {line}" for line in controller.log_tail(_TAIL) or ["(empty)"]]
    return "\n".join([f"the demo failed: {failure}", "The end of the controller's log:", *tail])


async def visitor_token(sandbox: Sandbox) -> str:
    """That of a ServiceAccount which may read everything, and change Applications."""
    kubectl = sandbox.kubectl_for(sandbox.kubeconfig, f"--namespace={CONTROL_NAMESPACE}")
    await kubectl.apply(account_with_role(_VISITOR, CONTROL_NAMESPACE, "ClusterRole", _VISITOR_RULES))
    return (await kubectl.run("create", "token", _VISITOR, "--duration=720h")).strip()


async def _dashboard_link(url: str, token: str) -> str:
    """Raises unless the page is served and the token gets in."""
    async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"}) as session:
        for path in ("/", "/api/v1/applications"):
            try:
                async with session.get(path) as reply:
                    if not reply.ok:
                        raise SandboxError(f"the dashboard answered GET {path} with {reply.status} {reply.reason}")
            except (aiohttp.ClientError, TimeoutError) as error:
                raise SandboxError(f"the dashboard did not answer GET {path}: {type(error).__name__}") from None
    return f"{url}/#token={token}"


def _suggestions(sandbox: Sandbox, clone: Path) -> str:
    programs = shlex.quote(f"{sandbox.binaries.folder}:{sysconfig.get_path('scripts')}")
    return f"""In another terminal:

  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}
  export PATH={programs}:"$PATH"
  cd {shlex.quote(str(clone))}

Look around:

  lockstep list
  lockstep get shop
  kubectl get applications -n {CONTROL_NAMESPACE}

Delete something, and see it come back:

  kubectl delete deployment blog -n blog
  kubectl wait --for=create deployment blog -n blog

Preview a change, then push it:

  sed -i 's/replicas: 2/replicas: 3/' shop/web.yaml
  lockstep diff shop --local shop
  git commit -am 'Scale the shop up' && git push
  lockstep why shop
"""
