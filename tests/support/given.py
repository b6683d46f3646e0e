"""Inputs for the pure sync modules: renders, live objects, snapshots and Applications."""

from dataclasses import replace

from reconciler.diff.desired import Placement, prepare
from reconciler.model.annotations import parse_annotations
from reconciler.model.application import Application
from reconciler.model.live import Live
from reconciler.model.objects import annotations_of, key_of
from reconciler.model.operation import Operation
from reconciler.model.render import Render, SourceRender, encode_manifests
from reconciler.sync.plan import Run, plan_sync
from reconciler.sync.snapshot import Snapshot

ARGO = "argocd.argoproj.io/"
NOW = 1_800_000_000  # 2027-01-15T08:00:00Z
RUN = Run("attempt1", "ABCDEF0123456789", NOW)
SOURCE = {"repoURL": "https://git.invalid/shop", "path": "base"}
_GROUPS = {"Job": "batch", "Deployment": "apps", "CustomResourceDefinition": "apiextensions.k8s.io", "Widget": "x.io"}
_CLUSTER_SCOPED = ("Namespace", "CustomResourceDefinition")


def said(**annotations):
    """`sync_wave=1` is an annotation of Argo CD's, and `helm_hook="test"` one of Helm's."""
    prefixed = {(f"helm.sh/{n[5:]}" if n.startswith("helm_") else ARGO + n): v for n, v in annotations.items()}
    return {name.replace("_", "-"): str(value) for name, value in prefixed.items()}


def obj(name, kind="ConfigMap", namespace="shop", **annotations):
    """A name that ends in "-" is a generateName."""
    metadata = {"generateName" if name.endswith("-") else "name": name, "annotations": said(**annotations)}
    if kind not in _CLUSTER_SCOPED:
        metadata["namespace"] = namespace
    found = {"apiVersion": f"{_GROUPS[kind]}/v1" if kind in _GROUPS else "v1", "kind": kind, "metadata": metadata}
    return found | ({"spec": {"group": "x.io", "names": {"kind": "Widget"}}} if kind.endswith("Definition") else {})


def desired(*objects, more_sources=()):
    sources = tuple(SourceRender("r", "Directory", encode_manifests(each)) for each in (objects, *more_sources))
    return prepare(Render(sources), Placement("server", "shop", "shop"), lambda kind: kind.kind not in _CLUSTER_SCOPED)


def live(manifest, **fields):
    key, annotations = key_of(manifest), parse_annotations(annotations_of(manifest))
    return replace(
        Live(key, manifest["apiVersion"], f"uid-{key.name}", 1, tracked_by="shop", annotations=annotations), **fields
    )


def snapshot(*present, absent=(), now=NOW, **fields):
    objects = dict.fromkeys(map(key_of, absent)) | {each.key: each for each in present}
    return replace(Snapshot(now, "shop", objects, set(), {}, set(), {}, {}, {}, {}), **fields)


def request(**sync):
    return Operation.parse({"sync": sync}).sync


def plan(*objects, prunes=(), **sync):
    return plan_sync(desired(*objects), request(**sync), [live(each) for each in prunes], RUN)


def application(policy=None, **spec):
    metadata = {"name": "shop", "namespace": "argocd", "uid": "uid"}
    return Application({"metadata": metadata, "spec": {"source": SOURCE, "syncPolicy": policy or {}, **spec}})
