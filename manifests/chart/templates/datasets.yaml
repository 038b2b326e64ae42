{{- if .Values.datasets.enabled }}
{{- include "lowtide.objects" (list . "datasets") }}
{{- end }}
