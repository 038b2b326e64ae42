# Apply this after deleting the install, read the Job's log, and delete it again. An overlay gives it the install's
# namespace, config and volume.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lowtide
labels:
  - pairs:
      app.kubernetes.io/part-of: lowtide
resources:
  - ../chart/uninstall
images:
  - {name: lowtide-job, newTag: 0.2.0}
