"""The CRDs of Application and AppProject, for clusters that do not have Argo CD's. They are the YAML files here."""

import json
from pathlib import Path

import yaml

from reconciler.model.objects import Obj


def manifests() -> list[Obj]:
    files = sorted(Path(__file__).parent.glob("*.yaml"))
    # The trip through JSON turns each YAML alias into a copy.
    return [json.loads(json.dumps(yaml.load(file.read_bytes(), yaml.CSafeLoader))) for file in files]
