"""The objects, repositories and Applications that scenarios are made of."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

from reconciler.model.objects import ARGO, Obj
from reconciler.sandbox.git import Content
from reconciler.sandbox.manifests import manifest, with_metadata

Tool: TypeAlias = Literal["directory", "kustomize", "helm"]
TOOLS: tuple[Tool, ...] = ("directory", "kustomize", "helm")
LABEL = "lockstep/loadtest"  # on everything that an app deploys; its value is the app's name
_IMAGE = "busybox:1.37"


def in_wave(obj: Obj, wave: int) -> Obj:
    return with_metadata(obj, "annotations", {ARGO + "sync-wave": str(wave)})


def as_hook(obj: Obj, phase: str) -> Obj:
    return with_metadata(obj, "annotations", {ARGO + "hook": phase})


def config_map(name: str) -> Obj:
    return manifest("ConfigMap", name, data={"value": "1"})


def config_waves(prefix: str, count: int) -> list[Obj]:
    return [in_wave(config_map(f"{prefix}-{wave:02}"), wave) for wave in range(count)]


def _pod_template(name: str, command: Sequence[str], steering: dict[str, str], **spec: object) -> Obj:
    container = {
        "name": "main",
        "image": _IMAGE,
        "command": list(command),
        "resources": {"requests": {"cpu": "1m", "memory": "4Mi"}},
    }
    annotations = {f"sandbox.lockstep/{key.replace('_', '-')}": value for key, value in steering.items()}
    metadata = {"labels": {"app": name}} | ({"annotations": annotations} if annotations else {})
    return {"metadata": metadata, "spec": {"containers": [container], **spec}}


def job(name: str, **steering: str) -> Obj:
    """Keywords steer its Pod on the sandbox."""
    template = _pod_template(name, ["true"], steering, restartPolicy="Never")
    return manifest("Job", name, spec={"backoffLimit": 0, "template": template})


def deployment(name: str, replicas: int, release: str = "1", **steering: str) -> Obj:
    template = _pod_template(name, ["sleep", "infinity"], steering)
    template = with_metadata(template, "labels", {"release": release})
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("Deployment", name, spec=spec)


def unmanaged_pod(name: str) -> Obj:
    """Its gate keeps every scheduler and kubelet away from it."""
    template = _pod_template("unmanaged", ["sleep", "infinity"], {}, schedulingGates=[{"name": LABEL}])
    template["spec"]["containers"][0]["env"] = [{"name": f"SETTING_{n}", "value": f"{name}-{n}"} for n in range(30)]
    return with_metadata(manifest("Pod", name, spec=template["spec"]), "labels", {"app": "unmanaged"})


def large_definition(group: str, number: int) -> Obj:
    """About 200 KB, as those of operators that embed a Pod's spec. Client-side apply takes no more."""
    leaves = {
        f"field{n}": {"type": "string", "description": f"What field {n} of this part is for. " * 4} for n in range(30)
    }
    parts = {f"part{n}": {"type": "object", "properties": leaves} for n in range(36)}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": parts}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": f"Widget{number}", "plural": f"widget{number}s"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    return manifest("CustomResourceDefinition", f"widget{number}s.{group}", spec=spec)


def dashboard(name: str) -> Obj:
    """About 100 KB of JSON in a ConfigMap."""
    panels = [
        {"id": n, "title": f"Panel {n}", "targets": [{"expr": f"sum(rate(requests_{n}[5m]))"}] * 4} for n in range(500)
    ]
    return manifest("ConfigMap", name, data={"dashboard.json": json.dumps({"panels": panels})})


def web_service(name: str, replicas: int, release: str = "1") -> list[Obj]:
    """The five objects of an app in a fleet."""
    service = {"clusterIP": "None", "selector": {"app": name}, "ports": [{"name": "http", "port": 80}]}
    return [
        manifest("ServiceAccount", name),
        manifest("Secret", name, data={"token": base64.b64encode(name.encode()).decode()}),
        config_map(name),
        manifest("Service", name, spec=service),
        deployment(name, replicas, release),
    ]


@dataclass(frozen=True)
class App:
    """It has the folder `name` in the repository."""

    name: str
    namespace: str
    contents: Sequence[Obj]
    tool: Tool = "directory"
    automated: bool = True
    value: str = "1"  # of every ConfigMap

    def with_value(self, value: str) -> Self:
        return replace(self, value=value)

    def objects(self) -> list[Obj]:
        labelled = (with_metadata(obj, "labels", {LABEL: self.name}) for obj in self.contents)
        return [
            obj | {"data": obj["data"] | {"value": self.value}} if obj["kind"] == "ConfigMap" else obj
            for obj in labelled
        ]

    def files(self) -> dict[str, Content]:
        files: dict[str, Content] = {"objects.yaml": self.objects()}
        if self.tool == "kustomize":
            annotations = {"lockstep/built-by": "kustomize"}
            files["kustomization.yaml"] = {"resources": ["objects.yaml"], "commonAnnotations": annotations}
        elif self.tool == "helm":
            files = {
                "Chart.yaml": {"apiVersion": "v2", "name": self.name, "version": "1.0.0"},
                "values.yaml": {"value": self.value},
                "templates/objects.yaml": self.with_value("{{ .Values.value }}").objects(),
            }
        return {f"{self.name}/{path}": content for path, content in files.items()}
