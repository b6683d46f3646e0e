"""The form in which a manifest is sent to the server, and the record that client-side apply keeps of it."""

import base64

import msgspec

from reconciler.diff.values import Place
from reconciler.model.objects import Obj, dig, without_nulls

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
SERVER_METADATA = frozenset(
    {
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "generation",
        "managedFields",
        "resourceVersion",
        "selfLink",
        "uid",
    }
)
_ANNOTATIONS_LIMIT = 256 * 1024


def is_secret(obj: Obj) -> bool:
    return obj.get("kind") == "Secret" and obj.get("apiVersion") == "v1"


def normalize(desired: Obj) -> Obj:
    """A copy of `desired` as it is applied. Shapes that make no sense are left for the server to refuse."""
    encoded = msgspec.json.encode(desired)
    # In a custom resource a null may mean something, which only its schema can tell.
    drops_nulls = b"null" in encoded and Place.root_of(desired).typed
    obj: Obj = without_nulls(desired) if drops_nulls else msgspec.json.decode(encoded)  # the quicker copy
    obj.pop("status", None)
    if isinstance(metadata := obj.get("metadata"), dict):
        obj["metadata"] = _authored_metadata(without_nulls(metadata))
    if is_secret(obj):
        _fold_string_data(obj)
    if obj.get("kind") == "ClusterRole" and obj.get("aggregationRule") and obj.get("rules") == []:
        del obj["rules"]  # a placeholder: applying it would wipe what the aggregation controller filled in
    return obj


def last_applied(live: Obj) -> Obj | None:
    """The manifest that was last applied to `live` client-side, if it has a readable record of one."""
    try:
        return normalize(msgspec.json.decode(recorded_text(live) or "", type=dict))
    except msgspec.DecodeError:
        return None


def recorded_text(obj: Obj) -> str | None:
    text = dig(obj, "metadata", "annotations", LAST_APPLIED)
    return text if isinstance(text, str) else None


def with_record(desired: Obj, live: Obj | None) -> Obj:
    """`desired` with a last-applied record of itself, unless that would pass the size limit of annotations."""
    record = desired
    if is_secret(desired) and isinstance(desired.get("data"), dict):
        record = desired | {"data": dict.fromkeys(desired["data"], "")}  # its keys are all that anyone needs
    if live is not None and last_applied(live) in (desired, record):
        text = recorded_text(live) or ""  # respelling kubectl's record would be a needless write
    else:
        text = msgspec.json.encode(record, order="sorted").decode() + "\n"
    recorded = with_annotation(desired, LAST_APPLIED, text)
    annotations = [dig(obj, "metadata", "annotations") for obj in (live, recorded)]
    merged = {name: value for each in annotations if isinstance(each, dict) for name, value in each.items()}
    size = sum(len(f"{name}{value}".encode()) for name, value in merged.items())
    return recorded if size <= _ANNOTATIONS_LIMIT else desired


def with_annotation(obj: Obj, name: str, value: str) -> Obj:
    metadata = obj.get("metadata")
    if not isinstance(metadata, dict) or not isinstance(annotations := metadata.get("annotations", {}), dict):
        return obj
    return {**obj, "metadata": {**metadata, "annotations": {**annotations, name: value}}}


def _authored_metadata(metadata: Obj) -> Obj:
    if isinstance(annotations := metadata.get("annotations"), dict):
        annotations.pop(LAST_APPLIED, None)
    return {
        name: value
        for name, value in metadata.items()
        if name not in SERVER_METADATA and not (name in ("annotations", "labels") and value == {})
    }


def _fold_string_data(secret: Obj) -> None:
    """The server would fold it too, but then nobody owns the keys, and one dropped from Git stays."""
    plain, data = secret.get("stringData"), secret.get("data", {})
    if not isinstance(plain, dict) or not isinstance(data, dict):
        return
    if all(isinstance(value, str) for value in plain.values()):
        del secret["stringData"]
        for name, value in plain.items():
            secret.setdefault("data", data)[name] = base64.b64encode(value.encode(errors="replace")).decode()
