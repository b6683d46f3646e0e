{{- $name := include "lockstep.name" . }}
{{- if not .Values.image.repository }}
{{- fail "set image.repository: no image is published, so build one from deploy/Dockerfile" }}
{{- end }}
{{- if gt (len $name) 57 }}
{{- fail "the release's name is too long for the names of its Services" }}
{{- end }}

{{- if .Values.shadow }}
{{- if or (gt (int .Values.replicas) 1) (gt (int .Values.shards) 1) }}
{{- fail "a shadow takes no Lease and compares every app: leave replicas and shards alone" }}
{{- end }}
{{- if gt (int .Values.controller.workers) 1 }}
{{- fail "a shadow is one process: leave controller.workers alone" }}
{{- end }}
{{- if .Values.ingress.enabled }}
{{- fail "a shadow admits nobody to its dashboard: turn ingress.enabled off" }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- fail "a shadow reports no apps or Leases to alert on: turn prometheusRule.enabled off" }}
{{- end }}
{{- if eq .Values.redis.mode "external" }}
{{- fail "a shadow uses no Redis: redis.mode cannot be external" }}
{{- end }}
{{- else if .Values.replicas }}
{{- range $kind := list "StatefulSet" "Deployment" }}
{{- range (lookup "apps/v1" $kind $.Release.Namespace "").items }}
{{- if and .spec.replicas (eq (dig "labels" "app.kubernetes.io/name" "" .metadata) "argocd-application-controller") }}
{{- fail (printf "Argo CD's controller runs here, and both would run each sync: scale the %s %s to 0, or set shadow" $kind .metadata.name) }}
{{- end }}
{{- if and .spec.replicas (include "lockstep.applicationSets" $) (eq (dig "labels" "app.kubernetes.io/name" "" .metadata) "argocd-applicationset-controller") }}
{{- fail (printf "Argo CD's ApplicationSet controller runs here, and both would write each set's apps: scale the %s %s to 0, or set applicationSets=false" $kind .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if and .Values.shards (lt (int .Values.shards) (int .Values.controller.workers)) }}
{{- fail "each of controller.workers needs a shard: raise shards, or set it to 0" }}
{{- end }}
{{- if and (eq .Values.redis.mode "external") (not .Values.redis.existingSecret) }}
{{- fail "redis.mode=external needs redis.existingSecret, a Secret with the URL" }}
{{- end }}
{{- if and (eq .Values.redis.mode "none") .Values.redis.existingSecret }}
{{- fail "redis.existingSecret has no use with redis.mode=none" }}
{{- end }}
{{- if and .Values.redis.existingSecretKey (not .Values.redis.existingSecret) }}
{{- fail "redis.existingSecretKey needs redis.existingSecret" }}
{{- end }}
{{- if and .Values.serviceAccount.existing .Values.serviceAccount.annotations }}
{{- fail "serviceAccount.annotations cannot go on serviceAccount.existing: annotate it yourself" }}
{{- end }}
{{- if and .Values.healthScripts.inline .Values.healthScripts.volume }}
{{- fail "set healthScripts.inline or healthScripts.volume, not both" }}
{{- end }}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) }}
{{- fail "ingress.enabled needs ingress.host" }}
{{- end }}
{{- if and .Values.ingress.tlsSecret (not .Values.ingress.tls) }}
{{- fail "ingress.tlsSecret needs ingress.tls" }}
{{- end }}

{{- $reserved := dict
  "--shadow" "set shadow, which also takes the right to write away"
  "--application-sets" "set applicationSets, which also gives the rights"
  "--no-application-sets" "set applicationSets"
  "--shards" "set shards"
  "--workers" "set controller.workers, which also gives them shards"
  "--namespace" "install the release in that namespace"
  "--redis-url" "set redis.mode=external"
  "--plugins" "the renderer runs the plugins"
  "--once" "a Deployment would start it again and again"
  "--no-leader-election" "an old and a new Pod run side by side in a rollout" }}
{{- range .Values.controller.extraArgs }}
{{- $flag := splitList "=" . | first }}
{{- with get $reserved $flag }}
{{- fail (printf "controller.extraArgs cannot have %s: %s" $flag .) }}
{{- end }}
{{- end }}
{{- range .Values.renderer.extraArgs }}
{{- if and $.Values.plugins.config (hasPrefix "--plugins" .) }}
{{- fail "set plugins.config or --plugins in renderer.extraArgs, not both" }}
{{- end }}
{{- end }}
