apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep
  labels:
    app.kubernetes.io/name: lockstep
spec:
  replicas: 1
  # An old and a new replica may run side by side, since only the holder of a Lease writes.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: lockstep
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lockstep
      annotations:
        kubectl.kubernetes.io/default-container: controller
        # These webhooks would otherwise give the renderer the controller's cloud identity.
        eks.amazonaws.com/skip-containers: renderer
        azure.workload.identity/skip-containers: renderer
    spec:
      serviceAccountName: lockstep
      automountServiceAccountToken: false # the controller alone mounts it
      enableServiceLinks: false # their LOCKSTEP_* variables could be taken for flags
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: lockstep
          args:
            - run
            - --namespace=$(POD_NAMESPACE)
            - --listen=0.0.0.0:8082
            - --renderer=/run/lockstep/renderer.sock
            - --work-dir=/tmp/work
            - --application-sets
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: lockstep-redis, key: password}
            - name: LOCKSTEP_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@lockstep-redis:6379/0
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
          resources:
            requests: {cpu: 250m, memory: 256Mi, ephemeral-storage: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: socket, mountPath: /run/lockstep, readOnly: true}
            - {name: controller-work, mountPath: /tmp}
        # Runs tools on what repositories hold, so it gets no token, no password and none of the controller's files.
        - name: renderer
          image: lockstep
          args:
            - renderer
            - --socket=/run/lockstep/renderer.sock
            - --work-dir=/tmp/work
          livenessProbe:
            exec:
              command: [lockstep, renderer, --check, --socket=/run/lockstep/renderer.sock]
            initialDelaySeconds: 15
            periodSeconds: 30
            timeoutSeconds: 25
          resources:
            requests: {cpu: 250m, memory: 256Mi, ephemeral-storage: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/lockstep}
            - {name: renderer-work, mountPath: /tmp}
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
          emptyDir: {sizeLimit: 20Gi}
        - name: renderer-work
          emptyDir: {sizeLimit: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: lockstep
  labels:
    app.kubernetes.io/name: lockstep
spec:
  selector:
    app.kubernetes.io/name: lockstep
  ports:
    - {name: http, port: 8082, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lockstep
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: lockstep
---
# Outgoing traffic is left open: repositories and clusters may be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lockstep
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: lockstep
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8082}]
