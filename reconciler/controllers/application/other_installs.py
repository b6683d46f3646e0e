"""Notices another installation's app of the same name. Without an `installationID`, its objects look like ours."""

from collections.abc import Collection
from http import HTTPStatus

from cache.store import Unknown
from reconciler.cluster.direct_reader import DirectReader
from reconciler.kube.errors import suppress_status
from reconciler.model.application import IN_CLUSTER_NAME, IN_CLUSTER_SERVER, Application, listed_key
from reconciler.model.objects import APPLICATION, ObjectKey, mappings, text


async def claimed_elsewhere(keys: Collection[ObjectKey], reader: DirectReader) -> Unknown | None:
    """Only an installation in the destination cluster can be seen. Raises KubeError."""
    resource, app, listed = reader.discovery.preferred(APPLICATION), reader.app, None
    if resource is None or not keys:
        return None
    with suppress_status(HTTPStatus.FORBIDDEN):
        params = {"fieldSelector": f"metadata.name={app.key.name}"}
        listed = await reader.client.json("GET", resource.path(), params=params)
    for other in map(Application, mappings(listed, "items")):
        destination = text(other.raw, "spec", "destination", "server") or text(other.raw, "spec", "destination", "name")
        instance = other.key.instance(text(other.status, "controllerNamespace"))
        is_namesake = other.uid != app.uid and instance == reader.context.placement.instance
        wants = {listed_key(each) for each in other.listed_resources if not each.get("requiresPruning")}
        if is_namesake and destination in (IN_CLUSTER_SERVER, IN_CLUSTER_NAME) and not wants.isdisjoint(keys):
            return Unknown(
                f"another installation's app {other.key} has it too: give each an installationID in argocd-cm"
            )
    return None
