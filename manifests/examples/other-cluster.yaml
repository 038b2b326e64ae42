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
  - apiGroups: [""]
    resources: [pods, podtemplates, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions, daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list, watch]
  # The built-in profiles. Add your extra kinds and those of your own profiles.
  - apiGroups: [virtualization.deckhouse.io]
    resources: [clustervirtualimages, virtualdisks, virtualimages]
    verbs: [list, watch]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lowtide-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lowtide-reader}
subjects:
  - {kind: ServiceAccount, name: lowtide-reader, namespace: kube-system}
