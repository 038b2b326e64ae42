# Rights to the one Deployment that `registry.workload` names: its Maintenance condition, a restart, and the read-only
# switch, which the webhook takes back if the Job dies. An overlay replaces both resourceNames.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-registry
rules:
  # `make roles` writes these rules.
  # The registry's Deployment.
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
