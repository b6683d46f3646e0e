# A cache only: it keeps nothing on disk, and losing it costs renders and nothing else.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep-redis
  labels:
    app.kubernetes.io/name: lockstep-redis
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: lockstep-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lockstep-redis
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8.8.0-alpine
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
              maxmemory 384mb
              maxmemory-policy allkeys-lru
              END
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: lockstep-redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: lockstep-redis
  labels:
    app.kubernetes.io/name: lockstep-redis
spec:
  selector:
    app.kubernetes.io/name: lockstep-redis
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lockstep-redis
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: lockstep-redis
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: lockstep
      ports: [{port: 6379}]
