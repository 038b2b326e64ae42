{{- range $name, $spec := .Values.policies }}
---
apiVersion: lowtide.dev/v1alpha1
kind: ImageLifecyclePolicy
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    app.kubernetes.io/part-of: lowtide
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
