# KubeVirt and CDI. They only read from a registry, so no repository is theirs and nothing of theirs is postponed.
name: kubevirt
kinds:
  - {apiVersion: kubevirt.io/v1, kind: VirtualMachine, plural: virtualmachines}
  - {apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, plural: virtualmachineinstances}
  - {apiVersion: kubevirt.io/v1, kind: VirtualMachineInstanceReplicaSet, plural: virtualmachineinstancereplicasets}
  - {apiVersion: kubevirt.io/v1, kind: KubeVirt, plural: kubevirts}
  - {apiVersion: pool.kubevirt.io/v1alpha1, kind: VirtualMachinePool, plural: virtualmachinepools}
  - {apiVersion: snapshot.kubevirt.io/v1beta1, kind: VirtualMachineSnapshotContent, plural: virtualmachinesnapshotcontents}
  - {apiVersion: cdi.kubevirt.io/v1beta1, kind: DataVolume, plural: datavolumes}
  - {apiVersion: cdi.kubevirt.io/v1beta1, kind: VolumeImportSource, plural: volumeimportsources}
  - {apiVersion: cdi.kubevirt.io/v1beta1, kind: DataImportCron, plural: dataimportcrons}
