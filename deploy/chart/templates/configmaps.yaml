{{- $name := include "lockstep.name" . }}
{{- with .Values.plugins.config }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "lockstep.metadata" (list $ (print $name "-plugins")) | nindent 2 }}
data:
  {{- range $plugin, $config := . }}
  {{ $plugin }}_plugin.yaml: |
    apiVersion: argoproj.io/v1alpha1
    kind: ConfigManagementPlugin
    metadata: {name: {{ quote $plugin }}}
    spec: {{ toJson $config.spec }}
  {{- range $file, $text := $config.files }}
  "{{ $plugin }}_{{ $file }}": {{ toJson $text }}
  {{- end }}
  {{- end }}
{{- end }}
{{- with .Values.healthScripts.inline }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "lockstep.metadata" (list $ (print $name "-health-scripts")) | nindent 2 }}
data:
  {{- range $kind, $script := . }}
  {{ replace "/" "." $kind | quote }}: {{ toJson $script }}
  {{- end }}
{{- end }}
