# The webhook and the Dataset controller apply these as they start. Apply them yourself to have policies before that.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../chart/crds
