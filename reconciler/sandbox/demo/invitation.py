"""What a visitor gets once the tour is over: a link to the dashboard, and commands to try."""

import json
import shlex
import sysconfig
from pathlib import Path

from reconciler.sandbox.cluster import CONTROL_NAMESPACE, Sandbox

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
  kubectl get deployments -n blog

Preview a change, then push it:

  sed -i 's/replicas: 2/replicas: 3/' shop/web.yaml
  lockstep diff shop --local shop
  git commit -am 'Scale the shop up' && git push
  lockstep why shop
"""
