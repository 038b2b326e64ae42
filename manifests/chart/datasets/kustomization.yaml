# The one source of these objects: ../../datasets and the chart's templates both start from them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - postponing-rbac.yaml
  - controller.yaml
  - jobs.yaml
