apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lockstep-deployer
  labels:
    app.kubernetes.io/part-of: lockstep
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lockstep-deployer
  labels:
    app.kubernetes.io/part-of: lockstep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lockstep-deployer}
subjects:
  - {kind: ServiceAccount, name: lockstep}
