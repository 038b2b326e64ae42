# For app teams: `lowtide status`, and the runs and policies. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-viewer
rules:
  # `make roles` writes these rules.
  # The schedule.
  - apiGroups: [batch]
    resources: [cronjobs]
    resourceNames: [lowtide-cleaner]
    verbs: [get, list]
  # The window.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lowtide-maintenance]
    verbs: [get]
  # Runs, policies and Datasets.
  - apiGroups: [lowtide.dev]
    resources: [cleanupruns, imagelifecyclepolicies, datasets, datalifecyclepolicies]
    verbs: [get, list, watch]
