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
  # The cluster's identity.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Kubernetes' own kinds but Secrets. `lowtide doctor` prints the command that adds this cluster's other groups.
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
  # The built-in profiles.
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
