# Has each run prune Camel K's unused kits first. It needs the rights in manifests/components/camel-k-prune.
# `lowtide kits prune` reads this section whether or not the profile is configured.
# It has no `kinds`, so that `lowtide init` never chooses it unasked.
name: camel-k-prune

kits:
  scheduled: true
  kit:
    apiVersion: camel.apache.org/v1
    kind: IntegrationKit
    plural: integrationkits
    removable: object.metadata.?labels[?'camel.apache.org/kit.type'].orValue('') == 'platform'
    settled: object.?status.?phase.orValue('') in ['Ready', 'Error']
    image: object.?status.?image.orValue('')
    baseImage: object.?status.?baseImage.orValue('')
  users:
    - apiVersion: camel.apache.org/v1
      kind: Integration
      plural: integrations
      # Without a namespace the kit may be in the Integration's own or in its operator's.
      kits:
        - >-
          object.?status.?integrationKit.?namespace.orValue('') + '/' +
          object.?status.?integrationKit.?name.orValue('')
        - >-
          object.?spec.?integrationKit.?namespace.orValue('') + '/' +
          object.?spec.?integrationKit.?name.orValue('')
      choosing: >-
        object.?status.?phase.orValue('') == 'Building Kit' &&
        object.?status.?integrationKit.?name.orValue('') == ''
  builds:
    - apiVersion: camel.apache.org/v1
      kind: Build
      plural: builds
      # One that has Failed is tried again, and an unknown phase counts as active.
      active: >-
        !(object.?status.?phase.orValue('') in ['Succeeded', 'Error', 'Interrupted', 'Cancelled'])
