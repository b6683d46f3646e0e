{{/* What every name starts with. */}}
{{- define "lockstep.prefix" -}}
{{- $release := ternary (trimSuffix "-shadow" .Release.Name) .Release.Name .Values.shadow -}}
{{ $release }}{{ if not (contains "lockstep" $release) }}-lockstep{{ end }}
{{- end }}

{{- define "lockstep.name" -}}
{{ include "lockstep.prefix" . }}{{ if .Values.shadow }}-shadow{{ end }}
{{- end }}

{{- define "lockstep.account" -}}
{{ .Values.serviceAccount.existing | default (include "lockstep.name" .) }}
{{- end }}

{{/* Takes the root and a name. More labels may follow it. */}}
{{- define "lockstep.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  app.kubernetes.io/part-of: lockstep
{{- end }}

{{/* Empty where Argo CD's ApplicationSet controller may run, unless the user says otherwise. */}}
{{- define "lockstep.applicationSets" -}}
{{- $setting := toString .Values.applicationSets -}}
{{- if and (not .Values.shadow) (ne $setting "false") (or (eq $setting "true") (not .Values.besideArgoCD)) -}}
true
{{- end -}}
{{- end }}

{{- define "lockstep.redisMode" -}}
{{ ternary "none" .Values.redis.mode .Values.shadow }}
{{- end }}

{{- define "lockstep.redisSecret" -}}
name: {{ .Values.redis.existingSecret | default (printf "%s-redis" (include "lockstep.name" .)) | quote }}
key: {{ .Values.redis.existingSecretKey | default (ternary "url" "password" (eq .Values.redis.mode "external")) | quote }}
{{- end }}

{{/* Empty on OpenShift, which gives each namespace its own IDs and refuses others. */}}
{{- define "lockstep.fixedIDs" -}}
{{- $setting := toString .Values.openshift -}}
{{- if eq $setting "false" -}}
true
{{- else if and (eq $setting "auto") (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) -}}
true
{{- end -}}
{{- end }}

{{- define "lockstep.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The values of these names that are set, as fields. Takes a map and the names. */}}
{{- define "lockstep.fields" -}}
{{- range $name := rest . }}
{{- with get (first $) $name }}
{{ dict $name . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* Changes with the scripts, even those in a ConfigMap of the user's if Helm can see the cluster. */}}
{{- define "lockstep.scriptsChecksum" -}}
{{- $scripts := .Values.healthScripts.inline -}}
{{- with .Values.healthScripts.volume.configMap -}}
{{- $scripts = (lookup "v1" "ConfigMap" $.Release.Namespace .name).data -}}
{{- end -}}
{{ toJson $scripts | sha256sum }}
{{- end }}
