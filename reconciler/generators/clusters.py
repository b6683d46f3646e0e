"""The cluster generator: parameters for each cluster Secret that a selector matches."""

from collections.abc import Sequence

from reconciler.generators.parameters import flattened, normalized
from reconciler.generators.templates import StringMap
from reconciler.kube.client import KubeClient
from reconciler.kube.resource import SECRETS
from reconciler.kube.validation import label_problems
from reconciler.model.application import IN_CLUSTER_NAME, IN_CLUSTER_SERVER
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj
from reconciler.model.pods import Selector
from reconciler.settings import SECRET_TYPE, ClusterSecret, cluster_secrets_among


async def list_cluster_secrets(client: KubeClient, namespace: str) -> tuple[ClusterSecret, ...]:
    """By a direct read. Raises KubeError."""
    listed = await client.json("GET", SECRETS.path(namespace), params={"labelSelector": f"{SECRET_TYPE}=cluster"})
    return cluster_secrets_among(listed["items"] or ())


def cluster_parameters(spec: Obj, secrets: Sequence[ClusterSecret], *, go: bool) -> list[Obj]:
    selector = Selector.from_spec(spec.get("selector"))
    _check(selector)
    by_name = {each.name: each for each in secrets if selector.matches(each.labels)}
    found = [_params(each, go=go) for _, each in sorted(by_name.items())]
    # Without a Secret it has no labels, so only an empty selector takes it.
    if selector == Selector() and all(each.server != IN_CLUSTER_SERVER for each in by_name.values()):
        found.append(
            {"name": IN_CLUSTER_NAME, "nameNormalized": IN_CLUSTER_NAME, "server": IN_CLUSTER_SERVER, "project": ""}
        )
    return found


def _check(selector: Selector) -> None:
    """One that no label can match, such as an unfilled template, would read as the removal of every cluster."""
    terms = [(each.key, value) for each in selector.expressions for value in each.values or ("",)]
    for key, value in (*selector.required, *terms):
        for problem in label_problems({key: value}):
            raise InvalidSpecError(f"clusters.selector is not valid: {problem.removeprefix('metadata.')}")


def _params(secret: ClusterSecret, *, go: bool) -> Obj:
    parts = {"labels": secret.labels, "annotations": secret.annotations}
    params = {
        "name": secret.name,
        "nameNormalized": normalized(secret.name),
        "server": secret.server,
        "project": secret.project,
        "metadata": {name: StringMap(part) for name, part in parts.items() if part},
    }
    return params if go else flattened(params)
