"""The CRDs of Application, ApplicationSet and AppProject, for clusters that do not have Argo CD's."""

import json
from pathlib import Path

import yaml

from reconciler.model.objects import Obj


def manifests() -> list[Obj]:
    return [manifest(name) for name in ("application", "applicationset", "appproject")]


def manifest(name: str) -> Obj:
    content = yaml.load(Path(__file__).with_name(f"{name}.yaml").read_bytes(), yaml.CSafeLoader)
    copy: Obj = json.loads(json.dumps(content))  # the trip through JSON turns each YAML alias into a copy
    return copy
