apiVersion: v1
kind: ServiceAccount
metadata:
  name: lowtide-webhook
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lowtide-webhook
rules:
  # `make roles` writes these rules.
  # Lifting the scheduling gate.
  - apiGroups: ['']
    resources: [pods]
    verbs: [get, list, patch, watch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  # Postponing and resuming the profiles' objects.
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages, virtualimages, virtualdisks]
    verbs: [get, list, patch, watch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages/status, virtualimages/status, virtualdisks/status]
    verbs: [patch]
  # The schedule, and which other namespaces have an install.
  - apiGroups: [batch]
    resources: [cronjobs]
    resourceNames: [lowtide-cleaner]
    verbs: [list, watch]
  # Applying Lowtide's own CRDs.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [cleanupruns.lowtide.dev]
    verbs: [create, get, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [imagelifecyclepolicies.lowtide.dev]
    verbs: [create, get, patch]
  # Registering itself. Without `create`, a deleted configuration stays deleted.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [lowtide]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-webhook
rules:
  # `make roles` writes these rules.
  # The Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lowtide-maintenance]
    verbs: [get, list, watch]
  # Its certificates.
  - apiGroups: ['']
    resources: [secrets]
    resourceNames: [lowtide-webhook-tls]
    verbs: [get, update]
  # Metrics.
  - apiGroups: [lowtide.dev]
    resources: [cleanupruns]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lowtide-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lowtide-webhook}
subjects:
  - {kind: ServiceAccount, name: lowtide-webhook}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lowtide-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lowtide-webhook}
subjects:
  - {kind: ServiceAccount, name: lowtide-webhook}
