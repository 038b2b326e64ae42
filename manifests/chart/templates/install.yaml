{{- include "lowtide.objects" (list . "install") }}
