# Manifests as people write them. NAME becomes a fresh name. Each must be provable once it is applied.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: NAME
  creationTimestamp: null
  annotations:
  labels: {app: web, tier: null}
spec:
  replicas: 0
  minReadySeconds: 0
  revisionHistoryLimit: 1
  paused: true
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2}}
  selector: {matchLabels: {app: NAME}}
  template:
    metadata:
      creationTimestamp: null
      labels: {app: NAME}
      annotations: {checksum: abc}
    spec:
      hostNetwork: false
      automountServiceAccountToken: false
      securityContext: {}
      nodeSelector: {disk: ssd, zone: a}
      imagePullSecrets: []
      tolerations: [{key: gpu, operator: Exists, value: ""}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: zone, labelSelector: {matchLabels: {app: web}}}
      initContainers: [{name: init, image: "init:latest", command: [sh, -c, "true"]}]
      containers:
        - name: web
          image: web:1
          args: [--a, --b]
          ports: [{containerPort: 80, name: http}, {containerPort: 53, protocol: UDP}]
          env:
            - {name: A, value: "1"}
            - {name: EMPTY, value: ""}
            - {name: "ODD<&>", value: x}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
          resources: {requests: {cpu: 0.5, memory: 0.5Gi}, limits: {cpu: 1000m, memory: 1024Mi}}
          livenessProbe: {httpGet: {path: /, port: http}, initialDelaySeconds: 0}
          volumeMounts: [{name: scratch, mountPath: /scratch, readOnly: false}]
        - {name: side, image: "side:1", resources: {}, env: []}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: config, configMap: {name: config, items: [{key: a, path: a}]}}
        - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
status: {}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: NAME}
spec:
  replicas: 0
  serviceName: db
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec: {containers: [{name: db, image: "db:1"}], terminationGracePeriodSeconds: 0}
  volumeClaimTemplates:
    - metadata: {name: data, labels: {}}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1.5Gi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: NAME, labels: {a: b}}
spec:
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec:
      nodeSelector: {nowhere: "true"}
      containers: [{name: agent, image: "agent:1"}]
      volumes: [{name: logs, hostPath: {path: /var/log}}, {name: tmp, emptyDir: {sizeLimit: 2048Mi}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: NAME, labels: {a: b}}
spec:
  suspend: true
  backoffLimit: 0
  template: {spec: {restartPolicy: Never, containers: [{name: job, image: "job:1"}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: NAME}
spec:
  schedule: 0 0 29 2 *
  suspend: true
  jobTemplate:
    spec:
      template: {spec: {restartPolicy: OnFailure, containers: [{name: job, image: job, envFrom: [{secretRef: {name: s}}]}]}}
---
apiVersion: v1
kind: Service
metadata: {name: NAME, finalizers: [example.com/a, example.com/b]}
spec:
  type: NodePort
  selector: {app: web, tier: front}
  publishNotReadyAddresses: false
  ports: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP, targetPort: dns}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: NAME, labels: {a: b, c: ""}, annotations: {note: "<b> \u2028 😀"}}
data: {one: "1", empty: "", missing: null, limits: 1000m}
binaryData: {raw: AAEC}
---
apiVersion: v1
kind: Secret
metadata: {name: NAME}
data: {user: YWRtaW4=}
stringData: {password: correct horse, empty: ""}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: NAME}
automountServiceAccountToken: false
imagePullSecrets: [{name: a}, {name: b}]
secrets: [{name: a}, {name: b}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: NAME, labels: {a: b}}
spec: {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1000M}}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: NAME}
spec: {hard: {count/widgets.example.com: 1000, requests.example.com/gpu: "4"}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: NAME}
spec:
  ingressClassName: nginx
  tls: [{hosts: [a.example.com], secretName: tls}]
  rules:
    - host: a.example.com
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: NAME}
spec:
  podSelector: {}
  egress: []
  ingress: [{from: [{namespaceSelector: {}}, {podSelector: {matchLabels: {a: b}}}], ports: [{port: 80}]}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: NAME}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: none}
  minReplicas: 2
  maxReplicas: 5
  metrics: [{type: Resource, resource: {name: cpu, target: {type: AverageValue, averageValue: 0.25}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: NAME}
spec: {maxUnavailable: 0, selector: {matchLabels: {a: b, c: d}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: NAME}
rules: [{apiGroups: [""], resources: [pods, services], verbs: [get, list], resourceNames: []}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: NAME}
roleRef: {kind: Role, name: reader}
subjects: [{kind: User, name: reader}, {kind: ServiceAccount, name: robot, apiGroup: ""}]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: NAME}
value: 10
globalDefault: false
description: low
---
apiVersion: diff.example.com/v1
kind: Widget
metadata: {name: NAME, annotations: {a: b}}
spec:
  size: 1
  cpu: 1000m
  parts: [{name: a, weight: 2}, {name: b}]
  tags: [x, z]
  selector: {a: b, c: d}
  free: {flag: true, none: null, empty: {}, ratio: 0.5, list: [{a: 1, b: null}, {c: []}], deep: {er: {zero: 0}}}
