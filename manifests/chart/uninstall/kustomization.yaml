# The one source of these objects: ../../uninstall and the chart's templates both start from them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - config.yaml
  - rbac.yaml
  - registry-rbac.yaml
  - resume-job.yaml
  - job.yaml
