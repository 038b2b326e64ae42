# The webhook applies these as it starts. Apply them yourself to have policies before that.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../chart/crds
