# See docs/how-to/helm-chart.md.
image:
  repository: "" # required, except in a released chart
  tag: "" # by default the chart's appVersion
  pullPolicy: ""
imagePullSecrets: [] # [{name: registry}]

replicas: 1
shards: 0 # 0 is one for each worker of a lone replica, and otherwise two for each worker

shadow: false # compares and reports with the right to read only, under names that end in -shadow
besideArgoCD: false # works on Argo CD's CRDs, and never installs any
applicationSets: auto # generates the apps of ApplicationSets; auto is true unless besideArgoCD
singleNamespace: false # apps may deploy only to the release's namespace
openshift: auto # true leaves the user and group IDs to the cluster

argoCDRedis: # with besideArgoCD, Argo CD's UI and CLI read what Lockstep publishes there
  publish: true
  address: argocd-redis:6379
  secret: argocd-redis # has the password under `auth`
  podName: argocd-redis # its app.kubernetes.io/name, for a NetworkPolicy that lets Lockstep in; "" for none

crds:
  install: true # only those that the cluster lacks, or that this release installed

rbac:
  reviewCallers: true # the ClusterRole without which the dashboard and the API admit nobody
  deployerRules: # what apps may deploy
    - apiGroups: ["*"]
      resources: ["*"]
      verbs: ["*"]

serviceAccount:
  existing: "" # the name of one to use, in place of the chart's
  annotations: {}

redis:
  mode: bundled # bundled, external or none
  # For bundled, a password of letters and digits; without it one is generated. For external, the URL.
  # Set it wherever `helm template` renders the chart, since that generates another password each time.
  existingSecret: ""
  existingSecretKey: "" # by default `password` for bundled, and `url` for external
  image: redis:8.8.0-alpine
  maxmemory: 384mb
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

controller:
  workers: 1 # processes in each replica, one for a core; they share `resources`
  extraArgs: []
  extraEnv: []
  extraVolumeMounts: []
  workSizeLimit: 20Gi
  resources: # a CPU limit would make it renew its Leases late
    requests: {cpu: 250m, memory: 256Mi, ephemeral-storage: 1Gi}
    limits: {memory: 2Gi}

renderer:
  image: "" # a whole reference, built FROM the controller's image; by default that image
  extraArgs: []
  extraEnv: []
  extraVolumeMounts: []
  workSizeLimit: 10Gi
  resources:
    requests: {cpu: 250m, memory: 256Mi, ephemeral-storage: 1Gi}
    limits: {memory: 3Gi}

plugins:
  config: {} # NAME: {spec: a ConfigManagementPlugin's spec, files: {FILE: a script on the plugin's PATH}}
  env: [] # as a container's env, under the names that plugins see

healthScripts:
  inline: {} # GROUP/KIND: Lua, where _ stands for *
  volume: {} # or the source of a volume that holds GROUP/KIND/health.lua

ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  paths: [/] # [/api/webhook] exposes only the webhook
  tls: true
  tlsSecret: "" # by default NAME-tls

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}

# For Lockstep's Pods.
podLabels: {}
podAnnotations: {}
extraVolumes: []
affinity: {}
topologySpreadConstraints: [] # by default, several replicas spread over nodes and zones

# For Redis's too.
nodeSelector: {}
tolerations: []
priorityClassName: ""
