# Lets Lockstep publish to Argo CD's Redis. It admits Argo CD too, or it would shut it out where no other policy exists.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lockstep-to-argocd-redis
  labels:
    app.kubernetes.io/part-of: lockstep
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: argocd-redis
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - key: app.kubernetes.io/name
                operator: In
                values: [lockstep, argocd-server, argocd-repo-server, argocd-application-controller]
      ports: [{port: 6379}]
    - ports: [{port: 9121}] # its metrics
