# Rights to the one workload that `registry.workload` names: its Maintenance condition, a restart, and the switch that
# the webhook takes back if the Job dies. An overlay replaces both resourceNames, and for a StatefulSet the resources.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-registry
rules:
  # `make roles` writes these rules.
  # The registry.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [registry]
    verbs: [get, patch]
  - apiGroups: [apps]
    resources: [deployments/status]
    resourceNames: [registry]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lowtide-registry
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lowtide-registry}
subjects:
  - {kind: ServiceAccount, name: lowtide-cleaner}
  - {kind: ServiceAccount, name: lowtide-webhook}
