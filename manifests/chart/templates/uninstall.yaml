{{- if .Values.uninstall.enabled }}
{{- include "lowtide.objects" (list . "uninstall") }}
{{- end }}
