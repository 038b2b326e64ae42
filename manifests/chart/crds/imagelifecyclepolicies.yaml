apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imagelifecyclepolicies.lowtide.dev
  annotations:
    # Raise it with every change, or the webhook won't apply that.
    lowtide.dev/revision: "1"
    # All installs share it, so only the last one's uninstall Job may delete it.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: lowtide.dev
  scope: Namespaced
  names:
    kind: ImageLifecyclePolicy
    plural: imagelifecyclepolicies
    singular: imagelifecyclepolicy
    shortNames: [ilp]
    categories: [lowtide]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Action, type: string, jsonPath: .spec.expireAction}
        - {name: Priority, type: integer, jsonPath: .spec.priority}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Matched, type: integer, jsonPath: .status.matched}
        - {name: Kept, type: integer, jsonPath: .status.kept}
        - {name: Expired, type: integer, jsonPath: .status.expired}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Repositories, type: string, jsonPath: .spec.repositories, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: Says which images expire. It counts only in Lowtide's namespace. What is in use always stays.
          type: object
          # Here and in `spec`: a mistyped or misplaced `keepTags` that was pruned would leave a valid policy that
          # protects less. Kept, it is refused by the webhook, or else by the run.
          x-kubernetes-preserve-unknown-fields: true
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [repositories]
              # Fields are nullable for the same reason: a blank `tags:` that was pruned would select every tag.
              properties:
                repositories:
                  description: Globs. `*` and `?` stay within a path segment, and `**` crosses segments.
                  type: array
                  minItems: 1
                  maxItems: 100
                  items:
                    type: string
                    maxLength: 255
                    x-kubernetes-validations:
                      - rule: self.matches('^[a-z0-9._/*?-]+$')
                        message: must be a glob such as ci/** (in lower case, without a host or a tag)
                tags:
                  description: Globs of the tags that it selects. Without it, all.
                  type: array
                  nullable: true
                  minItems: 1
                  maxItems: 100
                  items:
                    type: string
                    maxLength: 255
                    x-kubernetes-validations:
                      - rule: self.matches('^[A-Za-z0-9._*?-]+$')
                        message: must be a glob such as pr-*
                labels:
                  description: It selects only images that have all of these, as config labels or manifest annotations.
                  type: object
                  nullable: true
                  # A label without a value would be pruned too, and the policy would select more.
                  additionalProperties: {type: string, nullable: true}
                keepLast:
                  description: Keeps this many of the newest images that it selects, in each repository.
                  type: integer
                  nullable: true
                  minimum: 1
                ttl:
                  description: Keeps an image this long after its push.
                  type: string
                  nullable: true
                  maxLength: 40
                  x-kubernetes-validations:
                    - rule: self.matches('^([0-9]{1,9}([.][0-9]+)? ?(ms|[wdhms]) ?)+$') && self.matches('[1-9]')
                      message: must be a duration above zero, such as 12h or 30d
                unusedFor:
                  description: Keeps an image this long after a run last saw it in use.
                  type: string
                  nullable: true
                  maxLength: 40
                  x-kubernetes-validations:
                    - rule: self.matches('^([0-9]{1,9}([.][0-9]+)? ?(ms|[wdhms]) ?)+$') && self.matches('[1-9]')
                      message: must be a duration above zero, such as 12h or 14d
                keepTags:
                  description: Globs of selected tags that never expire.
                  type: array
                  nullable: true
                  maxItems: 100
                  items:
                    type: string
                    maxLength: 255
                    x-kubernetes-validations:
                      - rule: self.matches('^[A-Za-z0-9._*?-]+$')
                        message: must be a glob such as v*
                deleteUntagged:
                  description: Whether manifests without a tag expire too, once `ttl` and `unusedFor` agree.
                  type: boolean
                  nullable: true
                expireAction:
                  description: Purge removes what has expired. Retain only reports it.
                  type: string
                  nullable: true
                  enum: [Purge, Retain]
                  default: Purge
                priority:
                  description: Of the policies that select an image, the highest decide. Equal ones add up.
                  type: integer
                  nullable: true
                  default: 0
                suspend:
                  description: Turns it off, so that it neither expires nor protects anything.
                  type: boolean
                  nullable: true
            status:
              description: As of the last run's plan.
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                state: {type: string, description: "Active, Suspended or Invalid."}
                message: {type: string}
                matched: {type: integer, description: Tags and untagged manifests that it decided on.}
                kept: {type: integer}
                expired: {type: integer}
