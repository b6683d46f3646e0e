"""What a visitor gets once the tour is over: a link to the dashboard, and commands to try."""

import json
import shlex
import sysconfig
from pathlib import Path

import aiohttp

from reconciler.sandbox.cluster import CONTROL_NAMESPACE, Sandbox
from reconciler.sandbox.errors import SandboxError

_VISITOR = "demo-visitor"
_RBAC = "rbac.authorization.k8s.io"
_RULES = [
    {"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["update", "patch"]},
    {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
]


async def visitor_token(sandbox: Sandbox) -> str:
    """That of a ServiceAccount which may read everything, and change Applications."""
    account = {"name": _VISITOR, "namespace": CONTROL_NAMESPACE}
    head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": _VISITOR}}
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": _VISITOR},
        "subjects": [{"kind": "ServiceAccount", **account}],
    }
    objects = [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        {**head, "kind": "ClusterRole", "rules": _RULES},
        {**head, "kind": "ClusterRoleBinding", **binding},
    ]
    await sandbox.kubectl("create", "--validate=false", "--filename=-", stdin="".join(map(json.dumps, objects)))
    return (await sandbox.kubectl("create", "token", _VISITOR, "-n", CONTROL_NAMESPACE, "--duration=720h")).strip()


async def dashboard_link(url: str, token: str) -> str:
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


def suggestions(sandbox: Sandbox, clone: Path) -> str:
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
