apiVersion: v1
kind: ServiceAccount
metadata:
  name: lowtide-uninstall
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lowtide-uninstall
rules:
  # Lifting the scheduling gate, and telling the owners.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Seeing that the webhook runs in no namespace.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [lowtide-webhook], verbs: [list]}
  # The deckhouse profile.
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages, virtualdisks, virtualimages]
    verbs: [get, list, patch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages/status, virtualdisks/status, virtualimages/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-uninstall
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [lowtide-maintenance], verbs: [get, update, delete]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [lowtide-webhook-tls], verbs: [delete]}
  - {apiGroups: [lowtide.dev], resources: [cleanupruns], verbs: [deletecollection]}
  # Finding the registry by its marks, if the config names none.
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  # Taking the read-only revisions out of its rollout history. Their names can't be known beforehand.
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lowtide-uninstall
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lowtide-uninstall}
subjects:
  - {kind: ServiceAccount, name: lowtide-uninstall}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lowtide-uninstall
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lowtide-uninstall}
subjects:
  - {kind: ServiceAccount, name: lowtide-uninstall}
