"""Applies and compares single objects on the sandbox, as the controller does."""

import json
import uuid
from pathlib import Path

import yaml

from reconciler.cluster.differ import as_argo_cd_applied_it, with_meaningful_nulls
from reconciler.diff import IgnoreRules, differs, normalize, proven_in_sync
from reconciler.kube.apply import ApplyOptions, apply, predict
from reconciler.kube.errors import TransportError
from reconciler.kube.validation import Validator
from tests.support.waiting import eventually

CASES = Path(__file__).parents[1] / "integration" / "diff"
WIDGETS = yaml.safe_load((CASES / "widgets.yaml").read_text())
KINDS = {obj["kind"]: obj for obj in yaml.safe_load_all((CASES / "kinds.yaml").read_text())}
NO_RULES = IgnoreRules()


class Applier:
    def __init__(self, kube, namespace):
        self.kube = kube
        self.namespace = namespace
        self._validator = Validator(kube.client)

    def example(self, kind):
        obj = json.loads(json.dumps(KINDS[kind]).replace("NAME", f"n{uuid.uuid4().hex[:10]}"))
        obj["metadata"]["namespace"] = self.namespace
        return obj

    async def install_widgets(self):
        await self.kube.apply(WIDGETS)
        await self.kube.resource("Widget", "diff.example.com/v2")

    async def resource(self, obj):
        return await self.kube.resource(obj["kind"], obj["apiVersion"])

    async def path(self, obj):
        return (await self.resource(obj)).path(self.namespace, obj["metadata"]["name"])

    async def live(self, obj):
        return await self.kube._unless_absent("GET", await self.path(obj))

    async def settled(self, deployment):
        """Waits for the Deployment controller's last write."""

        async def observed():
            live = await self.live(deployment)
            return live["status"].get("observedGeneration") == live["metadata"]["generation"] and live

        return await eventually(observed)

    async def apply(self, obj, **options):
        resource, live = await self.resource(obj), await self.live(obj)
        return await apply(self.kube.client, resource, await self._sent(obj, live), live, ApplyOptions(**options))

    async def _sent(self, obj, live):
        async def once_published():
            try:
                return await with_meaningful_nulls(normalize(obj), live, self._validator)
            except TransportError:
                return None

        return await eventually(once_published)

    async def predict(self, obj, live, **options):
        return await predict(
            self.kube.client, await self.resource(obj), await self._sent(obj, live), live, ApplyOptions(**options)
        )

    async def differs(self, obj, rules=NO_RULES, **options):
        """The server's verdict, which the local proof must never contradict."""
        live = await self.live(obj)
        verdict = differs(obj, live, await self.predict(obj, live, **options), rules)
        assert not (verdict and proven_in_sync(obj, live, rules))
        return verdict

    async def proven(self, obj, rules=NO_RULES):
        live = await self.live(obj)
        return proven_in_sync(as_argo_cd_applied_it(normalize(obj), live), live, rules)

    async def kubectl_apply(self, *objects, flags=(), manager="argocd-controller"):
        """With the default manager, this leaves objects as Argo CD does."""
        manifest = "\n".join(map(json.dumps, objects))
        await self.kube.kubectl("apply", f"--field-manager={manager}", *flags, "-f", "-", stdin=manifest)

    async def edit(self, obj, patch, *, manager="editor", style="merge", subresource=""):
        path = f"{await self.path(obj)}/{subresource}".rstrip("/")
        options = {"params": {"fieldManager": manager}, "content_type": f"application/{style}-patch+json"}
        return await self.kube.client.json("PATCH", path, body=patch, **options)


def pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def container(workload):
    return pod_spec(workload)["containers"][0]


def content(obj):
    """What users see of an object, without what controllers keep up by themselves."""
    obj = json.loads(json.dumps(obj))
    obj.pop("status", None)
    metadata = obj["metadata"]
    annotations = metadata.get("annotations", {})
    for name in ("deployment.kubernetes.io/revision", "kubectl.kubernetes.io/last-applied-configuration"):
        annotations.pop(name, None)
    finalizers = [name for name in metadata.get("finalizers", ()) if not name.startswith("kubernetes.io/")]
    obj["metadata"] = {"annotations": annotations, "labels": metadata.get("labels"), "finalizers": finalizers}
    return json.dumps(obj, sort_keys=True, indent=1)
