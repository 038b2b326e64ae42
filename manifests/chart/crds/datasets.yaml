apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasets.lowtide.dev
  annotations:
    # Raise it with every change, or the controller won't apply that.
    lowtide.dev/revision: "1"
    # All installs share it, so only the last one's uninstall Job may delete it.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: lowtide.dev
  scope: Namespaced
  names:
    kind: Dataset
    plural: datasets
    singular: dataset
    categories: [lowtide]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Sources, type: string, jsonPath: .status.sourcesReady}
        - {name: Nodes, type: string, jsonPath: .status.nodesReady}
        - {name: Size, type: string, jsonPath: .status.size}
        - {name: Policy, type: string, jsonPath: .status.lifecycle.policy}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Expires, type: string, jsonPath: .status.expiresAt, priority: 1}
        - {name: Problem, type: string, jsonPath: '.status.conditions[?(@.type=="Degraded")].message', priority: 1}
      schema:
        openAPIV3Schema:
          description: Images and files that are to be at hand. It counts only in Lowtide's namespace.
          type: object
          # Here and below: a mistyped `sha256` or `expireAction` that was pruned would leave a valid Dataset that
          # protects less. Kept, it is refused by the webhook, or else by the controller.
          # Some fields are nullable for the same reason.
          x-kubernetes-preserve-unknown-fields: true
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [sources]
              properties:
                sources:
                  description: Each lands in the registry, as datasets/DATASET/NAME.
                  type: array
                  minItems: 1
                  maxItems: 50
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [name]
                    x-kubernetes-validations:
                      - rule: has(self.image) != has(self.url)
                        message: must have either image or url
                      - rule: has(self.url) || !has(self.sha256)
                        message: sha256 is for a url; pin an image as NAME@sha256:…
                    properties:
                      name: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
                      image: {type: string, maxLength: 512, description: As a Pod would name it.}
                      plainHTTP: {type: boolean, description: Whether the image's registry has no TLS.}
                      url: {type: string, maxLength: 8192, description: "A file, by HTTP or HTTPS."}
                      sha256: {type: string, nullable: true, maxLength: 100, description: What the file must have.}
                      secretRef:
                        description: A Secret with the label lowtide.dev/dataset-source=true.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [name]
                        properties:
                          name: {type: string}
                distribution:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    nodes:
                      description: Has nodes pull its images.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        selector:
                          description: Without it, all nodes.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            matchLabels:
                              type: object
                              nullable: true
                              additionalProperties: {type: string, nullable: true}
                            matchExpressions:
                              type: array
                              nullable: true
                              items:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                required: [key, operator]
                                properties:
                                  key: {type: string}
                                  operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                                  values: {type: array, items: {type: string}}
                        maxParallel:
                          description: How many nodes pull at once. The default is 3.
                          type: integer
                          minimum: 1
                    dragonfly:
                      description: Has Dragonfly preheat its images and files.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        scope:
                          description: The default is all_seed_peers.
                          type: string
                          enum: [single_seed_peer, all_seed_peers, all_peers]
                lifecycle:
                  description: Overrides its DataLifecyclePolicy, field by field.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    refresh:
                      description: When to look for a moved tag or a changed file. An interval, a cron schedule, or never (the default).
                      type: string
                      maxLength: 200
                    timeZone:
                      description: Of a cron schedule. The default is UTC.
                      type: string
                      maxLength: 64
                    verify:
                      description: How often to put back what is missing. The default is 24h.
                      type: string
                      maxLength: 40
                      x-kubernetes-validations:
                        - rule: self.matches('^(never|([0-9]{1,9}([.][0-9]+)? ?(ms|[wdhms]) ?)+)$') && self.matches('[1-9]|never')
                          message: must be a duration above zero, such as 6h, or never
                    ttl:
                      description: How long after its creation a Dataset expires. The default is never.
                      type: string
                      maxLength: 40
                      x-kubernetes-validations:
                        - rule: self.matches('^(never|([0-9]{1,9}([.][0-9]+)? ?(ms|[wdhms]) ?)+)$') && self.matches('[1-9]|never')
                          message: must be a duration above zero, such as 30d, or never
                    expireAction:
                      description: Purge (the default) lets the data go. Retain keeps it as it is.
                      type: string
                      nullable: true
                      enum: [Purge, Retain]
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase:
                  description: Pending, Provisioning, Ready, Degraded, Failed, Expired or Terminating.
                  type: string
                conditions:
                  description: Ready and Degraded.
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
                lifecycle:
                  description: The one in force, with the name of its policy.
                  type: object
                  additionalProperties: {type: string}
                expiresAt: {type: string}
                purged: {type: boolean, description: Whether it has let its data go.}
                refreshRequest: {type: string, description: The value of lowtide.dev/refresh that was last seen.}
                sourcesReady: {type: string}
                nodesReady: {type: string}
                size: {type: string}
                sources:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      state: {type: string, description: "Pending, Copying, Ready, Stale or Failed."}
                      image: {type: string, description: The name to pull it by.}
                      digest: {type: string}
                      size: {type: string}
                      tags: {type: array, items: {type: string}, description: Those that its Jobs may have written.}
                      copiedAt: {type: string}
                      refreshedAt: {type: string}
                      damaged: {type: boolean, description: Whether a part is missing that could not be put back.}
                      served:
                        description: What is known of the version in the registry.
                        type: object
                        properties:
                          digest: {type: string}
                          bytes: {type: integer, format: int64}
                          attachments: {type: integer, description: Manifests such as signatures.}
                          runnable: {type: boolean, description: Whether nodes can pull it.}
                          sha256: {type: string, description: Of a file's content.}
                          validator: {type: string, description: "A file's ETag, or else its time."}
                      revision: {type: string, description: A fingerprint of what was last achieved.}
                      verifiedAt: {type: string}
                      failures: {type: integer, description: In a row.}
                      retryAt: {type: string}
                      message: {type: string}
                      counted: {type: string, description: The last Job or Pod whose end is counted here.}
                nodes:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      revision: {type: string, description: A fingerprint of what was last achieved.}
                      verifiedAt: {type: string}
                      failures: {type: integer, description: In a row.}
                      retryAt: {type: string}
                      message: {type: string}
                      counted: {type: string, description: The last Job or Pod whose end is counted here.}
                dragonfly:
                  type: object
                  properties:
                    scope: {type: string}
                    images: {type: array, items: {type: string}, description: What it was given.}
                    peers: {type: integer, description: How many held all of it after the last preheat.}
                    retired: {type: array, items: {type: string}, description: What is yet to be purged.}
                    purgeBy: {type: string, description: When the purge is given up.}
                    purge:
                      type: object
                      properties:
                        revision: {type: string, description: A fingerprint of what was last achieved.}
                        verifiedAt: {type: string}
                        failures: {type: integer, description: In a row.}
                        retryAt: {type: string}
                        message: {type: string}
                        counted: {type: string, description: The last Job or Pod whose end is counted here.}
                    revision: {type: string, description: A fingerprint of what was last achieved.}
                    verifiedAt: {type: string}
                    failures: {type: integer, description: In a row.}
                    retryAt: {type: string}
                    message: {type: string}
                    counted: {type: string, description: The last Job or Pod whose end is counted here.}
