# Rights to the one workload that `registry.workload` names. An overlay replaces both resourceNames.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-uninstall-registry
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
  name: lowtide-uninstall-registry
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lowtide-uninstall-registry}
subjects:
  - {kind: ServiceAccount, name: lowtide-uninstall}
