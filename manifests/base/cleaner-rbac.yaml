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
  # Finding references, in Kubernetes' own kinds but Secrets. `lowtide init` adds the other groups that it finds.
  - apiGroups: [""]
    resources:
      - configmaps
      - limitranges
      - namespaces
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - podtemplates
      - replicationcontrollers
      - resourcequotas
      - serviceaccounts
      - services
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions, daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list, watch]
  - apiGroups:
      - admissionregistration.k8s.io
      - apiregistration.k8s.io
      - autoscaling
      - certificates.k8s.io
      - coordination.k8s.io
      - flowcontrol.apiserver.k8s.io
      - internal.apiserver.k8s.io
      - networking.k8s.io
      - node.k8s.io
      - policy
      - rbac.authorization.k8s.io
      - resource.k8s.io
      - scheduling.k8s.io
      - storage.k8s.io
      - storagemigration.k8s.io
    resources: ["*"]
    verbs: [list, watch]
  # The kubevirt and camel-k profiles, whose kinds count as references even where they are not configured.
  - apiGroups: [kubevirt.io]
    resources: [kubevirts, virtualmachineinstancereplicasets, virtualmachineinstances, virtualmachines]
    verbs: [list, watch]
  - apiGroups: [pool.kubevirt.io]
    resources: [virtualmachinepools]
    verbs: [list, watch]
  - apiGroups: [snapshot.kubevirt.io]
    resources: [virtualmachinesnapshotcontents]
    verbs: [list, watch]
  - apiGroups: [cdi.kubevirt.io]
    resources: [dataimportcrons, datavolumes, volumeimportsources]
    verbs: [list, watch]
  - apiGroups: [camel.apache.org]
    resources: [builds, integrationkits, integrationplatforms, integrations]
    verbs: [list, watch]
  # The doctor's search for image fields that no run reads.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list]
  # The cluster's identity.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Resuming postponed work.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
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
  # This Secret exists while Deckhouse's own collector works. A Role would need d8-virtualization to exist.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [dvcr-garbage-collection]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lowtide-cleaner
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lowtide-maintenance]
    verbs: [get, update]
  - apiGroups: [lowtide.dev]
    resources: [cleanupruns]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [lowtide.dev]
    resources: [cleanupruns/status]
    verbs: [get, patch]
  - apiGroups: [lowtide.dev]
    resources: [imagelifecyclepolicies]
    verbs: [list]
  - apiGroups: [lowtide.dev]
    resources: [imagelifecyclepolicies/status]
    verbs: [patch]
  # Finding the registry's replicas, and whether its volume can follow one to another node.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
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
