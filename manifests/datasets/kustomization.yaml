# In place of ../base: the same, with the Dataset controller. The config then needs a `datasets` section.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lowtide
labels:
  - pairs:
      app.kubernetes.io/part-of: lowtide
resources:
  - ../chart/install
  - ../chart/datasets
images:
  - {name: lowtide-job, newTag: 0.2.0}
  - {name: lowtide-webhook, newTag: 0.2.0}
