# A stand-in for Deckhouse's CRD, with the same names and status subresource, and no validation.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustervirtualimages.virtualization.deckhouse.io
spec:
  group: virtualization.deckhouse.io
  scope: Cluster
  names: {kind: ClusterVirtualImage, plural: clustervirtualimages, singular: clustervirtualimage, shortNames: [cvi]}
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Source, type: string, jsonPath: .spec.dataSource.type}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
