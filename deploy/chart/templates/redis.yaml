{{- if eq (include "lockstep.redisMode" .) "bundled" }}
{{- $name := printf "%s-redis" (include "lockstep.name" .) }}
{{- if not .Values.redis.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "password" "" }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
  annotations:
    # So that it outlives a switch to redis.existingSecret that names it.
    helm.sh/resource-policy: keep
data:
  password: {{ $kept | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
---
# A cache only: it keeps nothing on disk, and losing it costs renders and nothing else.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
    app.kubernetes.io/name: {{ $name }}
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
        app.kubernetes.io/part-of: lockstep
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        {{- if include "lockstep.fixedIDs" . }}
        runAsUser: 999
        runAsGroup: 999
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      {{- include "lockstep.fields" (list .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName") | indent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [sh, -ec]
          # Redis gets only the password's hash, on its input, so no argument or log line can show the password.
          args:
            - |
              : "${REDIS_PASSWORD:?is empty}"
              hash=$(printf %s "$REDIS_PASSWORD" | sha256sum | cut -c1-64)
              exec redis-server - <<END
              user default on #$hash ~* +@all -@admin
              bind * -::*
              port 6379
              save ""
              maxmemory {{ .Values.redis.maxmemory }}
              maxmemory-policy allkeys-lru
              END
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {{- include "lockstep.redisSecret" . | nindent 18 }}
          ports:
            - {name: redis, containerPort: 6379}
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            tcpSocket: {port: redis}
          resources: {{- toYaml .Values.redis.resources | nindent 12 }}
          {{- include "lockstep.containerSecurity" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
    app.kubernetes.io/name: {{ $name }}
spec:
  selector:
    app.kubernetes.io/name: {{ $name }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: {{ include "lockstep.name" . }}
      ports: [{port: 6379}]
{{- end }}
