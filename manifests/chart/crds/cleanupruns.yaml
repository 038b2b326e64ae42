apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cleanupruns.lowtide.dev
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
    kind: CleanupRun
    plural: cleanupruns
    singular: cleanuprun
    categories: [lowtide]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Removed, type: integer, jsonPath: .status.imagesRemoved, description: Images removed}
        - {name: Freed, type: string, jsonPath: .status.freed}
        - {name: Window, type: string, jsonPath: .status.window, description: How long new work was postponed}
        - {name: Held, type: string, jsonPath: .status.held, description: In quarantine for undo}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: The record of one run of the cleaner. Lowtide writes it; creating one starts nothing.
          type: object
          properties:
            spec:
              type: object
              properties:
                holder: {type: string, description: The run's identity on the Lease.}
                mode: {type: string}
                selective: {type: boolean, description: "It was no whole cleanup, as with `lowtide delete`."}
            status:
              type: object
              properties:
                phase:
                  type: string
                  description: >-
                    Planning, Draining, Sweeping, Settling or Purging while it runs. Then Succeeded, Refused
                    (nothing was deleted), Failed, or Interrupted (it died, and the next run took over).
                reason: {type: string, description: "Of a refusal, a failure or a finding of damage."}
                message: {type: string}
                startTime: {type: string, format: date-time}
                completionTime: {type: string, format: date-time}
                waitingFor:
                  description: The first of the imports that the run waits for.
                  type: array
                  items: {type: string}
                replicas:
                  description: The registry's replicas, from its EndpointSlices.
                  type: array
                  items:
                    type: object
                    properties:
                      address: {type: string}
                      node: {type: string}
                      state: {type: string, description: "Ready, NotReady or Terminating."}
                imagesRemoved: {type: integer}
                imagesSpared: {type: integer, description: Planned to go but needed after all.}
                imagesRestored: {type: integer, description: Removed by earlier runs and needed again.}
                freedBytes: {type: integer, format: int64}
                freed: {type: string}
                heldBytes: {type: integer, format: int64, description: In quarantine until the undo window ends.}
                held: {type: string}
                heldUntil: {type: string, format: date-time}
                windowSeconds: {type: number}
                window: {type: string}
                storage:
                  description: The volume at the end of the run.
                  type: object
                  properties:
                    totalBytes: {type: integer, format: int64}
                    usedBytes: {type: integer, format: int64}
                    availableBytes: {type: integer, format: int64}
                removed:
                  description: The largest of the removed images. The run's log names them all.
                  type: array
                  items:
                    type: object
                    properties:
                      repository: {type: string}
                      tag: {type: string}
                      digest: {type: string}
                      reason: {type: string}
                      bytes: {type: integer, format: int64}
                damageCount: {type: integer}
                damage:
                  description: The first of the damaged paths.
                  type: array
                  items:
                    type: object
                    properties:
                      path: {type: string}
                      problem: {type: string}
