# Deckhouse virtualization and its registry, DVCR.
name: deckhouse
repositories: ["cvi/*", "vi/*", "vi/*/*", "vd/*/*"]

kinds:
  - apiVersion: virtualization.deckhouse.io/v1alpha2
    kind: ClusterVirtualImage
    plural: clustervirtualimages
    owns:
      repository: cvi/{name}
      # An image made from a snapshot lands there.
      otherRepositories: ["vi/{name}"]
      # Long names are cut and hashed, but the tag is always the UID.
      keepsTag: object.metadata.uid
      # An object restored from a backup has a new UID. Only when it is Ready and names its tag are the others known
      # to be garbage.
      keepsRepository: >-
        object.?status.?phase.orValue('') != 'Ready' ||
        !object.?status.?target.?registryURL.orValue('').matches('/[^/]+:[^/]+$')
    postpone:
      when: true
      # The controller also shows Failed when its Pod is refused. That message quotes Lowtide's, and never counts.
      settled: &settled >-
        object.?status.?phase.orValue('') in ['Ready', 'Failed', 'Terminating', 'ImageLost', 'PVCLost', 'Lost'] ||
        object.?status.?conditions.orValue([]).exists(c, c.?type.orValue('') == 'Ready' &&
          (c.?status.orValue('') == 'True' || c.?reason.orValue('') in ['Ready', 'ProvisioningFailed']))
      status: {phase: Pending}
    idle: &idle object.?status.?phase.orValue('') == 'WaitForUserUpload'
    provisioning: &provisioning >-
      !has(object.metadata.deletionTimestamp) &&
      object.?status.?phase.orValue('') != 'WaitForUserUpload' &&
      object.?status.?conditions.orValue([]).exists(c, c.?type.orValue('') == 'Ready' &&
        c.?status.orValue('') == 'False' && c.?reason.orValue('') == 'Provisioning')

  - apiVersion: virtualization.deckhouse.io/v1alpha2
    kind: VirtualImage
    plural: virtualimages
    owns:
      repository: vi/{namespace}/{name}
      # An image that is stored on a claim only passes through the registry. `spec.storage` alone doesn't prove that:
      # it can be edited after the import, which moves no data. Only the status says where the data went.
      keepsTag: >-
        object.?status.?phase.orValue('') == 'Ready' &&
        object.?spec.?storage.orValue('') in ['PersistentVolumeClaim', 'Kubernetes'] &&
        object.?status.?target.?persistentVolumeClaimName.orValue('') != '' ? '' : object.metadata.uid
      keepsRepository: >-
        object.?status.?phase.orValue('') != 'Ready' ||
        !(object.?spec.?storage.orValue('') in ['PersistentVolumeClaim', 'Kubernetes'] &&
          object.?status.?target.?persistentVolumeClaimName.orValue('') != '' ||
          object.?status.?target.?registryURL.orValue('').matches('/[^/]+:[^/]+$'))
      # Its status may go on naming that staging copy.
      spentReference: >-
        object.?status.?phase.orValue('') == 'Ready' &&
        object.?spec.?storage.orValue('') in ['PersistentVolumeClaim', 'Kubernetes'] &&
        object.?status.?target.?persistentVolumeClaimName.orValue('') != '' ?
        object.?status.?target.?registryURL.orValue('') : ''
    postpone:
      # An image that goes from another object onto a claim writes nothing to the registry.
      when: >-
        !(object.?spec.?storage.orValue('') in ['PersistentVolumeClaim', 'Kubernetes'] &&
          object.?spec.?dataSource.?type.orValue('') == 'ObjectRef')
      settled: *settled
      status: {phase: Pending}
    idle: *idle
    provisioning: *provisioning
    downloading: &downloading >-
      !has(object.metadata.deletionTimestamp) &&
      object.?spec.?dataSource.?objectRef.?kind.orValue('') in ['ClusterVirtualImage', 'VirtualImage'] &&
      object.?status.?conditions.orValue([]).exists(c, c.?type.orValue('') == 'Ready' &&
        c.?status.orValue('') == 'False' && c.?reason.orValue('') == 'Provisioning')

  - apiVersion: virtualization.deckhouse.io/v1alpha2
    kind: VirtualDisk
    plural: virtualdisks
    owns:
      repository: vd/{namespace}/{name}
      # A disk's image is a staging copy.
      keepsTag: "object.?status.?phase.orValue('') == 'Ready' ? '' : object.metadata.uid"
      keepsRepository: object.?status.?phase.orValue('') != 'Ready'
    postpone:
      when: object.?spec.?dataSource.?type.orValue('') in ['HTTP', 'ContainerImage', 'Upload']
      settled: *settled
      status: {phase: Pending}
    idle: *idle
    provisioning: *provisioning
    downloading: *downloading

writerPods:
  # The controller takes a gated Pod for a lasting failure, but retries a refused one.
  - labels: {app: dvcr-data-importer}
    hold: Refuse

otherCollectors:
  - {apiVersion: v1, kind: Secret, plural: secrets, namespace: d8-virtualization, name: dvcr-garbage-collection}
