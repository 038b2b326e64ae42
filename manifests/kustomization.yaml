# Everything, for a cluster of its own: deleting this takes the CRDs, and every policy. `lowtide init` writes an install.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crds
  - base
