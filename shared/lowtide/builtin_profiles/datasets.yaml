# Lowtide's own Datasets. The config's `datasets` section brings this profile along.
name: datasets
repositories: ["datasets/*/*"]

kinds:
  - apiVersion: lowtide.dev/v1alpha1
    kind: Dataset
    plural: datasets
    # All the rest only describes upstream. Dragonfly's purge reads what is retired.
    searchedFields: >-
      ['status.dragonfly.images', 'status.dragonfly.retired'] + (object.?status.?purged.orValue(false) ? [] :
        ['status.sources.image', 'status.sources.digest', 'spec.sources.image'])
    owns:
      repository: datasets/{name}/{part}
      parts: >-
        object.?status.?purged.orValue(false) ? [] :
        object.spec.sources.map(s, s.name) + object.?status.?sources.orValue([]).map(s, s.name)
      # Only a status that is up to date tells which version is needed. One from a backup may have none.
      keepsRepository: >-
        object.?status.?observedGeneration.orValue(0) != object.metadata.generation || !object.?status.?sources.hasValue()
      keepsParts: object.status.sources.filter(s, s.?state.orValue('') != 'Ready').map(s, s.name)
      # Anyone may call a repository datasets/…, and in a half-restored cluster a Dataset may only be missing.
      releasedIn: lowtide-datasets
    postpone:
      when: true
      settled: "!(object.?status.?phase.orValue('') in ['', 'Pending', 'Provisioning'])"
      status: {phase: Pending}
