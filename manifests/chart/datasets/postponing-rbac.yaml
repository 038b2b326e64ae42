# What the cleaner and the webhook need besides, once there are Datasets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lowtide-datasets-postponing
rules:
  # `make roles` writes these rules.
  # Postponing and resuming Datasets.
  - apiGroups: [lowtide.dev]
    resources: [datasets]
    verbs: [get, list, patch, watch]
  - apiGroups: [lowtide.dev]
    resources: [datasets/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lowtide-datasets-postponing
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lowtide-datasets-postponing}
subjects:
  - {kind: ServiceAccount, name: lowtide-cleaner}
  - {kind: ServiceAccount, name: lowtide-webhook}
