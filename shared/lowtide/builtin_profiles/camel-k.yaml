# Camel K. A kit keeps its image, so an image goes only after its kit.
name: camel-k
# The operator calls its kits `kit-<id>`. Other names that begin with `camel-k-` may be anyone's.
repositories: ["camel-k-kit-*", "*/camel-k-kit-*", "*/*/camel-k-kit-*"]

kinds:
  - apiVersion: camel.apache.org/v1
    kind: IntegrationKit
    plural: integrationkits
    owns:
      # The organization is the namespace by default.
      repository: "{namespace}/camel-k-{name}"
      # It names its image by digest, which alone would not keep the tag.
      repositoryOfImage: object.?status.?image.orValue('')
      keepsRepository: true

  - apiVersion: camel.apache.org/v1
    kind: Build
    plural: builds
    # By default it runs inside the operator, with no Pod to hold. One that has Failed is tried again.
    provisioning: >-
      !has(object.metadata.deletionTimestamp) &&
      object.?status.?phase.orValue('') in ['', 'Initialization', 'Scheduling', 'Pending', 'Running', 'Failed']

  - {apiVersion: camel.apache.org/v1, kind: Integration, plural: integrations}
  - {apiVersion: camel.apache.org/v1, kind: IntegrationPlatform, plural: integrationplatforms}
