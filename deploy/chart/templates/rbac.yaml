{{- $name := include "lockstep.name" . }}
{{- $subject := dict "kind" "ServiceAccount" "name" (include "lockstep.account" .) "namespace" .Release.Namespace }}
{{- if not .Values.serviceAccount.existing }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
  {{- include "lockstep.fields" (list .Values.serviceAccount "annotations") | indent 2 }}
automountServiceAccountToken: false
{{- end }}
{{- if not .Values.shadow }}
---
# What the controller needs for itself, whatever the apps deploy.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
rules:
  {{- if include "lockstep.applicationSets" . }}
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [create, delete]
  - apiGroups: [argoproj.io]
    resources: [applicationsets]
    verbs: [patch]
  - apiGroups: [argoproj.io]
    resources: [applicationsets/status, applicationsets/finalizers] # the second, for blockOwnerDeletion on its apps
    verbs: [update]
  {{- end }}
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [argoproj.io]
    resources: [appprojects]
    verbs: [get, list, watch, patch] # patch takes the finalizer off a deleted project
  - apiGroups: [argoproj.io]
    resources: [applicationsets]
    verbs: [get, list, watch] # before the objects of a set's app go, the set is generated again
  # Settings, and the Secret lockstep-cache-key. RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create]
  # Settings, and the prune guard's lockstep-baseline-* records.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- if .Values.rbac.reviewCallers }}
---
# The HTTP API asks the cluster who a caller is, and what that caller may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-api
  labels: {app.kubernetes.io/part-of: lockstep}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-api
  labels: {app.kubernetes.io/part-of: lockstep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-api}
subjects: [{{ toJson $subject }}]
{{- end }}
{{- end }}

{{- $kind := ternary "Role" "ClusterRole" .Values.singleNamespace }}
{{- $deployer := printf "%s-deployer%s" (include "lockstep.prefix" .) (ternary "-shadow" "" .Values.shadow) }}
{{- $metadata := dict "name" $deployer "labels" (dict "app.kubernetes.io/part-of" "lockstep") }}
{{- if .Values.singleNamespace }}{{ $_ := set $metadata "namespace" .Release.Namespace }}{{ end }}
---
# What apps may deploy, or what a shadow may read.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range .Values.rbac.deployerRules }}
  - {{ ternary (merge (dict "verbs" (list "get" "list" "watch")) .) . $.Values.shadow | toJson }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $deployer }}}
subjects: [{{ toJson $subject }}]
