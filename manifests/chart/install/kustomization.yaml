# The one source of these objects: ../../base and the chart's templates both start from them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - config.yaml
  - cleaner-rbac.yaml
  - cleaner.yaml
  - registry-rbac.yaml
  - webhook-rbac.yaml
  - webhook.yaml
  - webhook-configurations.yaml
  - viewer-rbac.yaml
