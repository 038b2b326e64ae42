apiVersion: v1
kind: ServiceAccount
metadata:
  name: lowtide-datasets
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lowtide-datasets
rules:
  # `make roles` writes these rules.
  # Its Jobs, and the Pods that pull.
  - apiGroups: ['']
    resources: [nodes]
    verbs: [list, watch]
  # Applying its CRDs.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [datasets.lowtide.dev]
    verbs: [create, get, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [datalifecyclepolicies.lowtide.dev]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-datasets
rules:
  # `make roles` writes these rules.
  # Datasets and their policies.
  - apiGroups: [lowtide.dev]
    resources: [datasets]
    verbs: [list, patch, watch]
  - apiGroups: [lowtide.dev]
    resources: [datalifecyclepolicies]
    verbs: [list, watch]
  - apiGroups: [lowtide.dev]
    resources: [datasets/status, datalifecyclepolicies/status]
    verbs: [patch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  # Its Jobs, and the Pods that pull.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, list, watch]
  - apiGroups: ['']
    resources: [pods]
    verbs: [create, delete, list, watch]
  - apiGroups: ['']
    resources: [podtemplates]
    resourceNames: [lowtide-datasets]
    verbs: [list, watch]
  # Seeing which Secrets bear the label. RBAC cannot limit this to those.
  - apiGroups: ['']
    resources: [secrets]
    verbs: [list, watch]
  # The room on the volume, as runs have measured it.
  - apiGroups: [lowtide.dev]
    resources: [cleanupruns]
    verbs: [list, watch]
  # The record of what is let go.
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [lowtide-datasets]
    verbs: [create, get, patch]
  # The window, and its own Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lowtide-maintenance]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lowtide-datasets]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lowtide-datasets
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lowtide-datasets}
subjects:
  - {kind: ServiceAccount, name: lowtide-datasets}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lowtide-datasets
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lowtide-datasets}
subjects:
  - {kind: ServiceAccount, name: lowtide-datasets}
