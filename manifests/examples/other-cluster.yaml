# Apply this in each cluster under `references.clusters`, and build its kubeconfig from the Secret's token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lowtide-reader
  namespace: kube-system
---
apiVersion: v1
kind: Secret
metadata:
  name: lowtide-reader
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: lowtide-reader
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lowtide-reader
rules:
  # `make roles` writes these rules.
  # The cluster's identity.
  - apiGroups: ['']
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Finding references. `lowtide doctor` says how to add other API groups.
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
  - apiGroups: [camel.apache.org]
    resources: [integrationkits, builds, integrations, integrationplatforms]
    verbs: [list, watch]
  - apiGroups: [lowtide.dev]
    resources: [datasets]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lowtide-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lowtide-reader}
subjects:
  - {kind: ServiceAccount, name: lowtide-reader, namespace: kube-system}
