#!/bin/sh
# Prints a PodMonitor, and rules.yaml as a PrometheusRule: operator.sh | kubectl apply -n lowtide -f -
set -eu
cat <<'YAML'
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: lowtide
  labels: {app.kubernetes.io/part-of: lowtide}
spec:
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [lowtide-webhook, lowtide-datasets]}
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: lowtide
  labels: {app.kubernetes.io/part-of: lowtide}
spec:
YAML
sed 's/^/  /' "$(dirname "$0")/rules.yaml"
