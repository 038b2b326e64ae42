apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datalifecyclepolicies.lowtide.dev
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
    kind: DataLifecyclePolicy
    plural: datalifecyclepolicies
    singular: datalifecyclepolicy
    shortNames: [dlp]
    categories: [lowtide]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Priority, type: integer, jsonPath: .spec.priority}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Matched, type: integer, jsonPath: .status.matched}
        - {name: Governed, type: integer, jsonPath: .status.governed}
        - {name: Refresh, type: string, jsonPath: .spec.lifecycle.refresh}
        - {name: TTL, type: string, jsonPath: .spec.lifecycle.ttl}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: A lifecycle for the Datasets that it selects. It counts only in Lowtide's namespace.
          type: object
          # Here and below: a mistyped `matchLabels` that was pruned would select every Dataset. Kept, it is refused by
          # the webhook, or else by the controller.
          # Some fields are nullable for the same reason.
          x-kubernetes-preserve-unknown-fields: true
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [selector, lifecycle]
              properties:
                selector:
                  description: By the Datasets' labels. An empty one selects all.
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
                priority:
                  description: The highest governs, and then the smallest name.
                  type: integer
                  default: 0
                lifecycle:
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
                state: {type: string, description: Active or Invalid.}
                message: {type: string}
                matched: {type: integer, description: The Datasets that it selects.}
                governed: {type: integer, description: Those of them that no other policy takes.}
