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
  # Without `create`, a deleted configuration stays deleted.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [lowtide]
    verbs: [get, update]
  # Lifting the scheduling gate.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The deckhouse profile.
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages, virtualdisks, virtualimages]
    verbs: [get, list, watch, patch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages/status, virtualdisks/status, virtualimages/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-webhook
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lowtide-maintenance]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [lowtide-webhook-tls]
    verbs: [get, update]
  # Metrics.
  - apiGroups: [lowtide.dev]
    resources: [cleanupruns]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [cronjobs]
    resourceNames: [lowtide-cleaner]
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
