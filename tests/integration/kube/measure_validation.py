"""Times server dry runs against local validation, on a sandbox. Run it as a script."""

import statistics
import time

import anyio

from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.discovery import discover
from reconciler.kube.validation import Validator
from reconciler.sandbox.binaries import ensure_binaries
from reconciler.sandbox.cluster import Sandbox


def sample(number):
    labels = {"app": f"o{number}"}
    container = {"name": "a", "image": "a", "ports": [{"containerPort": 80}], "resources": {"limits": {"cpu": 0.5}}}
    container["env"] = [{"name": f"E{index}", "value": "v"} for index in range(5)]
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"metadata": {"name": f"o{number}", "namespace": "default", "labels": labels}} | [
        {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec},
        {"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "b"}},
        {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}], "selector": labels}},
    ][number % 3]


async def milliseconds(check, objects):
    start = time.perf_counter()
    async with anyio.create_task_group() as tasks:
        for obj in objects:
            tasks.start_soon(check, obj)
    return (time.perf_counter() - start) * 1000


async def main():
    async with (
        Sandbox(await ensure_binaries(None)) as sandbox,
        KubeClient(load_connection(sandbox.kubeconfig)) as client,
    ):
        served = await discover(client)

        async def dry_run(obj):
            path = served.resource(obj["apiVersion"], obj["kind"]).path("default", obj["metadata"]["name"])
            params = {"dryRun": "All", "fieldManager": "measure", "fieldValidation": "Strict"}
            await client.request("PATCH", path, params=params, body=obj, content_type="application/apply-patch+yaml")

        print("objects, then ms for: dry runs, OpenAPI with downloads, OpenAPI already held")
        for count in (5, 100, 1000):
            objects, runs = [sample(number) for number in range(count)], []
            for _ in range(5):
                local = Validator(client).problems
                runs.append([await milliseconds(check, objects) for check in (dry_run, local, local)])
            print(count, *(f"{statistics.median(times):.1f}" for times in zip(*runs, strict=True)))


if __name__ == "__main__":
    anyio.run(main)
