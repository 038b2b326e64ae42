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
  # `make roles` writes these rules.
  # Lifting the scheduling gate.
  - apiGroups: ['']
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  # Resuming the profiles' objects.
  - apiGroups: [lowtide.dev]
    resources: [datasets]
    verbs: [get, list, patch]
  - apiGroups: [lowtide.dev]
    resources: [datasets/status]
    verbs: [patch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages, virtualimages, virtualdisks]
    verbs: [get, list, patch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages/status, virtualimages/status, virtualdisks/status]
    verbs: [patch]
  # Seeing where Lowtide is still installed.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [lowtide-webhook]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs]
    resourceNames: [lowtide-cleaner]
    verbs: [list]
  - apiGroups: [lowtide.dev]
    resources: [imagelifecyclepolicies, datalifecyclepolicies]
    verbs: [list]
  # Deleting the CRDs with the last install.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [cleanupruns.lowtide.dev]
    verbs: [delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [imagelifecyclepolicies.lowtide.dev]
    verbs: [delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [datasets.lowtide.dev]
    verbs: [delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [datalifecyclepolicies.lowtide.dev]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-uninstall
rules:
  # `make roles` writes these rules.
  # Seeing where Lowtide is still installed.
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [lowtide-uninstall]
    verbs: [get]
  # What runs have left.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lowtide-maintenance]
    verbs: [delete, get, update]
  - apiGroups: ['']
    resources: [secrets]
    resourceNames: [lowtide-webhook-tls]
    verbs: [delete]
  - apiGroups: [lowtide.dev]
    resources: [cleanupruns]
    verbs: [deletecollection]
  # What Datasets have left.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [deletecollection]
  - apiGroups: ['']
    resources: [pods]
    verbs: [deletecollection]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lowtide-datasets]
    verbs: [delete, get]
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [lowtide-datasets]
    verbs: [delete]
  # Finding the registry by its marks, if the config names none.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list]
  # Taking read-only revisions out of its history. Their names can't be known beforehand.
  - apiGroups: [apps]
    resources: [replicasets, controllerrevisions]
    verbs: [delete, list, patch]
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
