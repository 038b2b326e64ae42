apiVersion: v1
kind: ServiceAccount
metadata:
  name: lowtide-cleaner
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lowtide-cleaner
rules:
  # `make roles` writes these rules.
  # Finding references. `lowtide doctor` says how to add other API groups.
  - apiGroups: [camel.apache.org]
    resources: [integrationkits, builds, integrations, integrationplatforms]
    verbs: [list, watch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages, virtualimages, virtualdisks]
    verbs: [list, watch]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines, virtualmachineinstances, virtualmachineinstancereplicasets, kubevirts]
    verbs: [list, watch]
  - apiGroups: [pool.kubevirt.io]
    resources: [virtualmachinepools]
    verbs: [list, watch]
  - apiGroups: [snapshot.kubevirt.io]
    resources: [virtualmachinesnapshotcontents]
    verbs: [list, watch]
  - apiGroups: [cdi.kubevirt.io]
    resources: [datavolumes, volumeimportsources, dataimportcrons]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [pods, replicationcontrollers, podtemplates, services, configmaps, limitranges, namespaces, persistentvolumeclaims,
      persistentvolumes, resourcequotas, serviceaccounts]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets, controllerrevisions]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [flowcontrol.apiserver.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [internal.apiserver.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [storagemigration.k8s.io]
    resources: ['*']
    verbs: [list, watch]
  - apiGroups: [lowtide.dev]
    resources: [datasets]
    verbs: [list, watch]
  # Lifting the scheduling gate.
  - apiGroups: ['']
    resources: [pods]
    verbs: [get, patch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  # Postponing and resuming the profiles' objects.
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages, virtualimages, virtualdisks]
    verbs: [get, patch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages/status, virtualimages/status, virtualdisks/status]
    verbs: [patch]
  # The profiles' kinds, and the signs of their platforms' own collectors.
  - apiGroups: ['']
    resources: [secrets]
    resourceNames: [dvcr-garbage-collection]
    verbs: [get]
  # The cluster's identity.
  - apiGroups: ['']
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The doctor's search for image fields that no run reads.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-cleaner
rules:
  # `make roles` writes these rules.
  # The Lease. RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lowtide-maintenance]
    verbs: [get, update]
  # CleanupRuns and policies.
  - apiGroups: [lowtide.dev]
    resources: [cleanupruns]
    verbs: [create, delete, list]
  - apiGroups: [lowtide.dev]
    resources: [cleanupruns/status, imagelifecyclepolicies/status]
    verbs: [patch]
  - apiGroups: [lowtide.dev]
    resources: [imagelifecyclepolicies]
    verbs: [list]
  # Finding the registry's replicas, and whether its volume can follow one to another node.
  - apiGroups: ['']
    resources: [services]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [persistentvolumeclaims]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lowtide-cleaner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lowtide-cleaner}
subjects:
  - {kind: ServiceAccount, name: lowtide-cleaner}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lowtide-cleaner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lowtide-cleaner}
subjects:
  - {kind: ServiceAccount, name: lowtide-cleaner}
