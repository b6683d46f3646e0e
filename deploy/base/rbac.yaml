apiVersion: v1
kind: ServiceAccount
metadata:
  name: lockstep
automountServiceAccountToken: false
---
# What the controller needs for itself, whatever the apps deploy.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lockstep
rules:
  # The first three are for --application-sets.
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [create, delete]
  - apiGroups: [argoproj.io]
    resources: [applicationsets]
    verbs: [patch]
  - apiGroups: [argoproj.io]
    resources: [applicationsets/status, applicationsets/finalizers] # the second, for blockOwnerDeletion on its apps
    verbs: [update]
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [argoproj.io]
    resources: [appprojects]
    verbs: [get, list, watch, patch] # patch takes the finalizer off a deleted project
  - apiGroups: [argoproj.io]
    resources: [applicationsets]
    verbs: [get, list, watch] # before the objects of a set's app go, the set is generated again
  # Settings, and the Secret lockstep-cache-key. RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create]
  # Settings, and the prune guard's lockstep-baseline-* records.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lockstep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lockstep}
subjects:
  - {kind: ServiceAccount, name: lockstep}
---
# The HTTP API asks the cluster who a caller is, and what that caller may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstep-api
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lockstep-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lockstep-api}
subjects:
  - {kind: ServiceAccount, name: lockstep}
---
# What apps may deploy: anything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lockstep-deployer
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lockstep-deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lockstep-deployer}
subjects:
  - {kind: ServiceAccount, name: lockstep}
