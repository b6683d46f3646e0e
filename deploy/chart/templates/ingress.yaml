{{- if .Values.ingress.enabled }}
{{- $name := include "lockstep.name" . }}
{{- with .Values.ingress -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "lockstep.metadata" (list $ $name) | nindent 2 }}
  {{- include "lockstep.fields" (list . "annotations") | indent 2 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tls }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ .tlsSecret | default (print $name "-tls") | quote }}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          {{- range .paths }}
          - path: {{ quote . }}
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: http}}
          {{- end }}
{{- end }}
{{- end }}
