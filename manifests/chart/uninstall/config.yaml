apiVersion: v1
kind: ConfigMap
metadata:
  name: lowtide-uninstall
data:
  # The install's own config belongs here. Without registry.storage, the Job skips the storage and says so.
  config.yaml: |
    profiles: []
