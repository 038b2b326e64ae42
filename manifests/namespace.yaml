# Apart from base/, so that an overlay for a registry's own namespace neither relabels nor deletes that namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: lowtide
  labels:
    pod-security.kubernetes.io/enforce: restricted
