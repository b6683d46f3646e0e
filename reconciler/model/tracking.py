"""How an object is marked as belonging to an app."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from reconciler.model.errors import LockstepError
from reconciler.model.objects import ARGO, CRD, Obj, ObjectKey, annotations_of, key_of, labels_of

TRACKING_ID = ARGO + "tracking-id"
INSTALLATION_ID = ARGO + "installation-id"

_METHODS = ("annotation", "annotation+label", "label")
_LABEL_LENGTH = 63
_APPLIERS = ("argocd", "kubectl-client-side-apply")


@dataclass(frozen=True)
class Tracking:
    method: str = "annotation"
    label: str = "app.kubernetes.io/instance"
    installation_id: str = ""

    @classmethod
    def from_settings(cls, data: Mapping[str, str]) -> "Tracking":
        method = data.get("application.resourceTrackingMethod") or cls.method
        if method not in _METHODS:
            raise LockstepError(f"application.resourceTrackingMethod {method!r} is none of {', '.join(_METHODS)}")
        return cls(method, data.get("application.instanceLabelKey") or cls.label, data.get("installationID", ""))

    def mark(self, obj: Obj, instance: str, destination_namespace: str) -> Obj:
        key = key_of(obj)
        if key.group_kind == CRD:
            return obj  # so that no prune reaches a CRD, and with it every instance
        metadata = dict(obj["metadata"])
        if self.method != "annotation":
            metadata["labels"] = {**labels_of(obj), self.label: self._label_value(instance)}
        if self.method != "label":
            place = key.namespace or destination_namespace
            marks = {TRACKING_ID: f"{instance}:{key.group}/{key.kind}:{place}/{key.name}"}
            if self.installation_id:
                marks[INSTALLATION_ID] = self.installation_id
            metadata["annotations"] = {**annotations_of(obj), **marks}
        return obj | {"metadata": metadata}

    def unmarked(self) -> Obj:
        """Metadata that takes the marks off, in a merge patch."""
        labels = {} if self.method == "annotation" else {"labels": {self.label: None}}
        return {"annotations": dict.fromkeys((TRACKING_ID, INSTALLATION_ID)), **labels}

    def tracked_by(
        self, key: ObjectKey, labels: Mapping[str, str], annotations: Mapping[str, str], managers: Iterable[str]
    ) -> str:
        """The app that the object belongs to, or "". Marks copied from another object do not count."""
        if self.method == "label":
            # A label cannot name its object, so go by who applied it.
            instance = labels.get(self.label, "")
            return instance if instance and any(name.startswith(_APPLIERS) for name in managers) else ""
        if self.installation_id and annotations.get(INSTALLATION_ID) != self.installation_id:
            return ""
        instance, _, rest = annotations.get(TRACKING_ID, "").partition(":")
        kind, _, place = rest.partition(":")
        namespace, _, name = place.partition("/")
        names_itself = kind == f"{key.group}/{key.kind}" and name == key.name and key.namespace in ("", namespace)
        return instance if names_itself else ""

    def outdated_marks(self, live: Obj, instance: str, desired: Obj) -> tuple[str, ...]:
        """JSON pointers to marks that differ from ours but are no drift to Argo CD, and so are not worth a write."""
        label, has_id = labels_of(live).get(self.label), TRACKING_ID in annotations_of(live)
        names_app = label == self._label_value(instance)
        if key_of(live).group_kind == CRD:  # Argo CD marks one that Git gives a namespace
            skips_id, skips_label = has_id, names_app and self.method != "annotation"
        elif self.method == "label":
            return ()
        else:
            # Any instance label stands in for a missing id, such as that of a release that Helm installed.
            is_leftover = self.label not in labels_of(desired)
            skips_id, skips_label = bool(label) and not has_id, names_app and (is_leftover or not has_id)
        marks = [("annotations", TRACKING_ID), ("annotations", INSTALLATION_ID)] if skips_id else []
        marks += [("labels", self.label)] if skips_label else []
        return tuple(f"/metadata/{field}/{name.replace('/', '~1')}" for field, name in marks)

    def _label_value(self, instance: str) -> str:
        return instance if self.method == "label" else instance[:_LABEL_LENGTH].rstrip("-_.")
