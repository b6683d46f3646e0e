# kind create cluster --config deploy/kind.yaml
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
name: lockstep
networking:
  apiServerAddress: 127.0.0.1
nodes:
  - role: control-plane
