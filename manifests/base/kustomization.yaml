apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lowtide
labels:
  - pairs:
      app.kubernetes.io/part-of: lowtide
resources:
  - ../chart/install
images:
  - {name: lowtide-job, newTag: 0.2.0}
  - {name: lowtide-webhook, newTag: 0.2.0}
