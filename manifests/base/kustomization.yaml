apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lowtide
labels:
  - pairs:
      app.kubernetes.io/part-of: lowtide
resources:
  - config.yaml
  - cleaner-rbac.yaml
  - cleaner.yaml
  - registry-rbac.yaml
  - webhook-rbac.yaml
  - webhook.yaml
  - webhook-configurations.yaml
images:
  - {name: lowtide-job, newTag: 0.1.0}
  - {name: lowtide-webhook, newTag: 0.1.0}
