# Lets the cleaner delete Camel K's kits: for the profile camel-k-prune, and for `lowtide job -- kits prune`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: lowtide-cleaner}
    patch: |
      - op: add
        path: /rules/-
        # A kit's finished Build names its image, and goes with it.
        value: {apiGroups: [camel.apache.org], resources: [builds, integrationkits], verbs: [delete]}
