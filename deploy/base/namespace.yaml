apiVersion: v1
kind: Namespace
metadata:
  name: argocd
  labels:
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    # It holds the Applications, and deleting one may delete all that it deployed.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
