"""The CRDs of Application and AppProject, for clusters that do not have Argo CD's.

They keep the fields that Argo CD 3.6's keep, and no others, so that what works with one set works with the other.
Schemas are written as Python values: a type, `[item]` for a list, `{str: value}` for a map, and `{"name": value}`
for an object, where a `!` after the name marks a required field.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reconciler.model.objects import APPLICATION, Obj


@dataclass(frozen=True)
class _Verbatim:
    schema: Obj


def _each(shape: object, names: str) -> Obj:
    return dict.fromkeys(names.split(), shape)


def _text(names: str) -> Obj:
    return _each(str, names)


def _flags(names: str) -> Obj:
    return _each(bool, names)


def _lists(names: str) -> Obj:
    return _each([str], names)


def _times(names: str) -> Obj:
    return _each(_Verbatim({"type": "string", "format": "date-time"}), names)


_ANY_OBJECT = _Verbatim({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
_INT_OR_STRING = _Verbatim({"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True})
_PAIRS = [_text("name! value!")]

_HELM = {
    **_text("releaseName namespace version kubeVersion values"),
    **_flags("passCredentials ignoreMissingValueFiles skipCrds skipTests skipSchemaValidation"),
    **_lists("valueFiles apiVersions"),
    "valuesObject": _ANY_OBJECT,
    "parameters": [_text("name value") | _flags("forceString")],
    "fileParameters": [_text("name path")],
}
_PATCH_TARGET = _text("group version kind namespace name labelSelector annotationSelector")
_KUSTOMIZE = {
    **_text("namePrefix nameSuffix namespace version kubeVersion"),
    **_flags("forceCommonLabels labelWithoutSelector labelIncludeTemplates"),
    **_flags("forceCommonAnnotations commonAnnotationsEnvsubst ignoreMissingComponents"),
    **_lists("images components apiVersions"),
    **_each({str: str}, "commonLabels commonAnnotations"),
    "replicas": [{"name!": str, "count!": _INT_OR_STRING}],
    "patches": [_text("patch path") | {"target": _PATCH_TARGET, "options": {str: bool}}],
}
_DIRECTORY = {
    **_text("include exclude"),
    **_flags("recurse disableExtensionFilter"),
    "jsonnet": _each([_text("name! value!") | _flags("code")], "extVars tlas") | _lists("libs"),
}
_PLUGIN = {"name": str, "env": _PAIRS, "parameters": [_text("name string") | {"array": [str], "map": {str: str}}]}
_TOOLS = {"helm": _HELM, "kustomize": _KUSTOMIZE, "directory": _DIRECTORY, "plugin": _PLUGIN}
_SOURCE = _text("repoURL! path chart targetRevision tagPrefix ref name") | _TOOLS
_SOURCES = {"source": _SOURCE, "sources": [_SOURCE]}
_REVISIONS = {"revision": str, "revisions": [str]}
_BELOW_THE_ROOT = _Verbatim({"type": "string", "minLength": 1, "pattern": "^.{2,}|[^./]$"})
_HYDRATOR = {
    "drySource!": _text("repoURL! path! targetRevision!") | _TOOLS,
    "syncSource!": _text("repoURL targetBranch!") | {"path!": _BELOW_THE_ROOT},
    "hydrateTo": _text("targetBranch!"),
}

_DESTINATION = _text("server name namespace")
_IGNORED = [_text("group kind! namespace name") | _lists("jsonPointers jqPathExpressions managedFieldsManagers")]
_RETRY = {"limit": int, "refresh": bool, "backoff": _text("duration maxDuration") | {"factor": int}}
_NAMESPACE_METADATA = _each({str: str}, "labels annotations")
_INITIATOR = {"username": str, "automated": bool}

_SPEC = {
    "project!": str,
    "destination!": _DESTINATION,
    **_SOURCES,
    "sourceHydrator": _HYDRATOR,
    "syncPolicy": {
        "automated": _flags("enabled prune selfHeal allowEmpty"),
        "syncOptions": [str],
        "retry": _RETRY,
        "managedNamespaceMetadata": _NAMESPACE_METADATA,
    },
    "ignoreDifferences": _IGNORED,
    "revisionHistoryLimit": int,
    "info": _PAIRS,
}

_OPERATION = {
    "initiatedBy": _INITIATOR,
    "info": _PAIRS,
    "retry": _RETRY,
    "sync": {
        **_REVISIONS,
        **_SOURCES,
        **_flags("prune dryRun"),
        **_lists("syncOptions manifests"),
        "syncStrategy": _each(_flags("force"), "apply hook"),
        "resources": [_text("group kind! namespace name!")],
        "autoHealAttemptsCount": int,
    },
}

_RESULT = _text("group! version! kind! namespace! name! status message hookType hookPhase syncPhase") | _lists("images")
_OPERATION_STATE = {
    "operation!": _OPERATION,
    **_text("phase! message"),
    **_times("startedAt! finishedAt"),
    "retryCount": int,
    "syncResult": {
        "revision!": str,
        "revisions": [str],
        **_SOURCES,
        "resources": [_RESULT],
        "managedNamespaceMetadata": _NAMESPACE_METADATA,
    },
}
_HEALTH = _text("status message") | _times("lastTransitionTime")
_RESOURCE = {
    **_text("group version kind namespace name status"),
    **_flags("hook requiresPruning requiresDeletionConfirmation"),
    "health": _HEALTH,
    "syncWave": int,
}
_STATUS = {
    "sync": {
        "status!": str,
        **_REVISIONS,
        "comparedTo": {"destination!": _DESTINATION, **_SOURCES, "ignoreDifferences": _IGNORED},
    },
    "health": _HEALTH,
    "resources": [_RESOURCE],
    "conditions": [_text("type! message!") | _times("lastTransitionTime")],
    "operationState": _OPERATION_STATE,
    "history": [
        {"id!": int, **_REVISIONS, **_SOURCES, **_times("deployStartedAt deployedAt!"), "initiatedBy": _INITIATOR}
    ],
    "summary": _lists("images externalURLs") | _flags("isAppOfApps"),
    **_times("reconciledAt observedAt"),
    **_text("sourceType resourceHealthSource controllerNamespace"),
    "sourceTypes": [str],
}

_TOKENS = [{"id": str, "iat!": int, "exp": int}]
_SIGNING_POLICY = {"repos!": [_text("url!")], "gpg!": {"mode!": str, "keys!": [str]}}
_PROJECT_SPEC = {
    "description": _Verbatim({"type": "string", "maxLength": 255}),
    **_lists("sourceRepos sourceNamespaces"),
    "destinations": [_DESTINATION],
    "destinationServiceAccounts": [_text("server! namespace defaultServiceAccount!")],
    "permitOnlyProjectScopedClusters": bool,
    **_each([_text("group! kind! name")], "clusterResourceWhitelist clusterResourceBlacklist"),
    **_each([_text("group! kind!")], "namespaceResourceWhitelist namespaceResourceBlacklist"),
    "syncWindows": [
        _text("kind schedule duration timeZone description")
        | _lists("applications namespaces clusters")
        | _flags("andOperator manualSync syncOverrun")
    ],
    "orphanedResources": {"warn": bool, "ignore": [_text("group kind name")]},
    "signatureKeys": [_text("keyID!")],
    "sourceIntegrity": {"git!": {"policies!": [_SIGNING_POLICY]}},
    "roles": [_text("name! description") | _lists("policies groups") | {"jwtTokens": _TOKENS}],
}


def manifests() -> list[Obj]:
    return [
        _definition(
            APPLICATION.kind,
            ["app", "apps"],
            {"spec!": _SPEC, "operation": _OPERATION, "status": _STATUS},
            [
                _column("Sync Status", ".status.sync.status"),
                _column("Health Status", ".status.health.status"),
                _column("Operation", ".status.operationState.phase"),
                _column("Project", ".spec.project"),
                _column("Revision", ".status.sync.revision", wide=True),
                _column("Destination", ".spec.destination.namespace", wide=True),
                _column("Message", ".status.operationState.message", wide=True),
            ],
        ),
        _definition(
            "AppProject",
            ["appproj", "appprojs"],
            {"spec!": _PROJECT_SPEC, "status": {"jwtTokensByRole": {str: {"items": _TOKENS}}}},
            [_column("Description", ".spec.description")],
        ),
    ]


def _definition(kind: str, short_names: list[str], fields: Obj, columns: Sequence[Obj]) -> Obj:
    singular = kind.lower()
    root = _text("apiVersion kind") | {"metadata!": _Verbatim({"type": "object"})} | fields
    age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{singular}s.{APPLICATION.group}"},
        "spec": {
            "group": APPLICATION.group,
            "scope": "Namespaced",
            "names": {"kind": kind, "singular": singular, "plural": f"{singular}s", "shortNames": short_names},
            "versions": [
                {
                    "name": "v1alpha1",
                    "served": True,
                    "storage": True,
                    # No status subresource: one patch must be able to write the result and clear `operation`.
                    "additionalPrinterColumns": [*columns, age],
                    "schema": {"openAPIV3Schema": _schema(root)},
                }
            ],
        },
    }


def _column(name: str, path: str, *, wide: bool = False) -> Obj:
    return {"name": name, "type": "string", "jsonPath": path} | ({"priority": 1} if wide else {})


def _schema(shape: Any) -> Obj:
    if isinstance(shape, _Verbatim):
        return copy.deepcopy(shape.schema)
    if isinstance(shape, list):
        return {"type": "array", "items": _schema(shape[0])}
    if not isinstance(shape, dict):
        return (
            {"type": "integer", "format": "int64"}
            if shape is int
            else {"type": {str: "string", bool: "boolean"}[shape]}
        )
    if str in shape:
        return {"type": "object", "additionalProperties": _schema(shape[str])}
    required = [name.removesuffix("!") for name in shape if name.endswith("!")]
    properties = {name.removesuffix("!"): _schema(value) for name, value in shape.items()}
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})
