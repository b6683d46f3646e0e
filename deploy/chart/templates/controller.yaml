{{- $name := include "lockstep.name" . }}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- $replicas := int .Values.replicas }}
{{- $workers := int .Values.controller.workers | default 1 }}
{{- $shards := int .Values.shards | default (ternary (min 64 (mul 2 $replicas $workers)) $workers (gt $replicas 1)) }}
{{- $redis := include "lockstep.redisMode" . }}
{{- $publishes := and .Values.besideArgoCD .Values.argoCDRedis.publish (not .Values.shadow) }}
{{- $scripts := or .Values.healthScripts.inline .Values.healthScripts.volume }}
{{- $annotations := dict
  "kubectl.kubernetes.io/default-container" "controller"
  "eks.amazonaws.com/skip-containers" "renderer"
  "azure.workload.identity/skip-containers" "renderer" }}
{{- range $key, $value := .Values.podAnnotations }}{{ $_ := set $annotations $key $value }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
    app.kubernetes.io/name: {{ $name }}
spec:
  replicas: {{ $replicas }}
  # An old and a new replica may run side by side, since only the holder of a Lease writes.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
        app.kubernetes.io/part-of: lockstep
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        {{- toYaml $annotations | nindent 8 }}
        {{- with .Values.plugins.config }}
        checksum/plugins: {{ toJson . | sha256sum | quote }}
        {{- end }}
        {{- if $scripts }}
        checksum/health-scripts: {{ include "lockstep.scriptsChecksum" . | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "lockstep.account" . | quote }}
      automountServiceAccountToken: false # the controller alone mounts it
      enableServiceLinks: false # their LOCKSTEP_* variables could be taken for flags
      securityContext:
        runAsNonRoot: true
        {{- if include "lockstep.fixedIDs" . }}
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      {{- include "lockstep.fields" (list .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" "affinity" "topologySpreadConstraints") | indent 6 }}
      {{- if and (gt $replicas 1) (not .Values.topologySpreadConstraints) }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: {{ $name }}}}
        {{- end }}
      {{- end }}
      containers:
        - name: controller
          image: {{ quote $image }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - run
            - --namespace=$(POD_NAMESPACE)
            - --listen=0.0.0.0:8082
            - --renderer=/run/lockstep/renderer.sock
            - --work-dir=/tmp/work
            {{- if include "lockstep.applicationSets" . }}
            - --application-sets
            {{- end }}
            {{- if gt (int $shards) 1 }}
            - --shards={{ $shards }}
            {{- end }}
            {{- if gt $workers 1 }}
            - --workers={{ $workers }}
            {{- end }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            {{- if $scripts }}
            - --health-scripts=/etc/lockstep/health
            {{- end }}
            {{- with .Values.controller.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- if eq $redis "bundled" }}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {{- include "lockstep.redisSecret" . | nindent 18 }}
            - name: LOCKSTEP_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379/0
            {{- else if eq $redis "external" }}
            - name: LOCKSTEP_REDIS_URL
              valueFrom:
                secretKeyRef: {{- include "lockstep.redisSecret" . | nindent 18 }}
            {{- end }}
            {{- if $publishes }}
            - name: ARGOCD_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.argoCDRedis.secret }}, key: auth, optional: true}
            - name: LOCKSTEP_ARGOCD_REDIS_URL
              value: {{ printf "redis://:$(ARGOCD_REDIS_PASSWORD)@%s/0" .Values.argoCDRedis.address | quote }}
            {{- end }}
            {{- with .Values.controller.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8082}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
          {{- include "lockstep.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: socket, mountPath: /run/lockstep, readOnly: true}
            - {name: controller-work, mountPath: /tmp}
            {{- if $scripts }}
            - {name: health-scripts, mountPath: /etc/lockstep/health, readOnly: true}
            {{- end }}
            {{- with .Values.controller.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        # Runs tools on what repositories hold, so it gets no token, no password and none of the controller's files.
        - name: renderer
          image: {{ .Values.renderer.image | default $image | quote }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - renderer
            - --socket=/run/lockstep/renderer.sock
            - --work-dir=/tmp/work
            {{- if .Values.plugins.config }}
            - --plugins=/etc/lockstep/plugins
            {{- end }}
            {{- with .Values.renderer.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- if or .Values.renderer.extraEnv .Values.plugins.env }}
          env:
            {{- with .Values.renderer.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
            {{- range .Values.plugins.env }}
            - {{ merge (dict "name" (print "LOCKSTEP_PLUGIN_ENV_" .name)) . | toJson }}
            {{- end }}
          {{- end }}
          livenessProbe:
            exec:
              command: [lockstep, renderer, --check, --socket=/run/lockstep/renderer.sock]
            initialDelaySeconds: 15
            periodSeconds: 30
            timeoutSeconds: 25
          resources: {{- toYaml .Values.renderer.resources | nindent 12 }}
          {{- include "lockstep.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /run/lockstep}
            - {name: renderer-work, mountPath: /tmp}
            {{- if .Values.plugins.config }}
            - {name: plugins, mountPath: /etc/lockstep/plugins, readOnly: true}
            {{- end }}
            {{- with .Values.renderer.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3600}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: controller-work
          emptyDir: {sizeLimit: {{ .Values.controller.workSizeLimit }}}
        - name: renderer-work
          emptyDir: {sizeLimit: {{ .Values.renderer.workSizeLimit }}}
        {{- with .Values.plugins.config }}
        - name: plugins
          configMap:
            name: {{ $name }}-plugins
            defaultMode: 365 # r-x for all
            items:
              {{- range $plugin, $config := . }}
              - {key: {{ $plugin }}_plugin.yaml, path: {{ $plugin }}/plugin.yaml}
              {{- range $file, $_ := $config.files }}
              - {key: "{{ $plugin }}_{{ $file }}", path: {{ $plugin }}/{{ $file }}}
              {{- end }}
              {{- end }}
        {{- end }}
        {{- with .Values.healthScripts.inline }}
        - name: health-scripts
          configMap:
            name: {{ $name }}-health-scripts
            items:
              {{- range $kind, $_ := . }}
              - {key: {{ replace "/" "." $kind | quote }}, path: {{ $kind }}/health.lua}
              {{- end }}
        {{- end }}
        {{- with .Values.healthScripts.volume }}
        - name: health-scripts
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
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
    - {name: http, port: 8082, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
---
# Outgoing traffic is left open: repositories and clusters may be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "lockstep.metadata" (list . $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8082}]
{{- if and $publishes .Values.argoCDRedis.podName }}
---
# It admits Argo CD too, or it would shut it out where no other policy exists.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "lockstep.metadata" (list . (print $name "-to-argocd-redis")) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: {{ quote .Values.argoCDRedis.podName }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - key: app.kubernetes.io/name
                operator: In
                values: [{{ $name }}, argocd-server, argocd-repo-server, argocd-application-controller]
      ports: [{port: 6379}]
    - ports: [{port: 9121}] # its metrics
{{- end }}
