{{- /*
The objects in one of the chart's folders, fitted to the values. The kustomize manifests start from the same files.
Nothing here is random or looked up, so that Argo CD and Flux always render the same.
*/ -}}
{{- define "lowtide.objects" }}
{{- $root := first . }}
{{- $folder := last . }}
{{- range $file := $root.Files.Glob (printf "%s/*.yaml" $folder) }}
{{- range splitList "\n---\n" (toString $file) }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "labels" (dict "app.kubernetes.io/part-of" "lowtide") }}
{{- if eq $folder "uninstall" }}
{{- $_ := set $object.metadata "annotations" (dict
      "helm.sh/hook" "post-delete"
      "helm.sh/hook-weight" (ternary (ternary "1" "2" (eq $object.metadata.name "lowtide-resume")) "0" (eq $object.kind "Job"))
      "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded"
      "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed") }}
{{- end }}
{{- include "lowtide.fit" (list $root $object) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}

{{- define "lowtide.config" }}
{{- $own := dict "namespace" .Release.Namespace "instance" .Release.Namespace }}
{{- if ne (.Values.config.namespace | default $own.namespace) $own.namespace }}
{{- fail (printf "These values are for a registry in the namespace %s. Give Helm that by -n." .Values.config.namespace) }}
{{- end }}
{{- if .Values.datasets.enabled }}
{{- $_ := set $own "datasets" (.Values.config.datasets | default dict) }}
{{- else if hasKey .Values.config "datasets" }}
{{- fail "config.datasets needs datasets.enabled: true. Set that, or take the section out." }}
{{- end }}
{{- merge $own .Values.config | toYaml }}
{{- end }}

{{- /* Changes one object in place. */ -}}
{{- define "lowtide.fit" }}
{{- $root := first . }}
{{- $object := last . }}
{{- $values := $root.Values }}
{{- $namespace := $root.Release.Namespace }}
{{- $kind := $object.kind }}
{{- $name := $object.metadata.name }}

{{- if or (hasPrefix "Cluster" $kind) (hasSuffix "WebhookConfiguration" $kind) }}
  {{- $_ := set $object.metadata "name" (printf "%s-%s" $name $namespace) }}
{{- else }}
  {{- $_ := set $object.metadata "namespace" $namespace }}
{{- end }}
{{- range $object.subjects }}
  {{- $_ := set . "namespace" $namespace }}
{{- end }}

{{- if eq $kind "ClusterRoleBinding" }}
  {{- $_ := set $object.roleRef "name" $object.metadata.name }}
{{- else if eq $kind "ClusterRole" }}
  {{- range $object.rules }}
    {{- if has "mutatingwebhookconfigurations" .resources }}
      {{- $_ := set . "resourceNames" (list (printf "lowtide-%s" $namespace)) }}
    {{- end }}
  {{- end }}
  {{- include "lowtide.add" (list $object (dict "rules" (get $values.rules (trimPrefix "lowtide-" $name)))) }}
{{- else if and (eq $kind "Role") (hasSuffix "-registry" $name) }}
  {{- $workload := dig "registry" "workload" "deployment/registry" $values.config }}
  {{- range $object.rules }}
    {{- $_ := set . "resources" (list (first .resources | replace "deployment" (dir $workload))) }}
    {{- $_ := set . "resourceNames" (list (base $workload)) }}
  {{- end }}
{{- else if and (eq $kind "ServiceAccount") (has $name (list "lowtide-cleaner" "lowtide-uninstall")) }}
  {{- include "lowtide.add" (list $object.metadata (dict "annotations" $values.cleaner.serviceAccountAnnotations)) }}
{{- else if eq $kind "ConfigMap" }}
  {{- $_ := set $object "data" (merge (dict "config.yaml" (include "lowtide.config" $root)) $values.profileFiles) }}
{{- else if eq $kind "Deployment" }}
  {{- $template := $object.spec.template }}
  {{- $own := get $values (trimPrefix "lowtide-" $name) }}
  {{- $_ := set $object.spec "replicas" $own.replicas }}
  {{- /* It reads its config only when it starts. */}}
  {{- $_ := set $template.metadata.annotations "lowtide.dev/config" (include "lowtide.config" $root) }}
  {{- include "lowtide.add" (list $template.spec (pick $own "nodeSelector")) }}
  {{- include "lowtide.pod" (list $root $template.spec $own.resources) }}
{{- else if eq $kind "PodTemplate" }}
  {{- include "lowtide.pod" (list $root $object.template.spec $values.datasets.jobResources) }}
  {{- include "lowtide.access" (list $object.template.spec $values.datasets.access) }}
  {{- include "lowtide.access" (list $object.template.spec (dict "env" $values.datasets.jobEnv)) }}
{{- else if eq $kind "CronJob" }}
  {{- $pod := $object.spec.jobTemplate.spec.template.spec }}
  {{- $_ := set $object.spec "suspend" (not $values.schedule) }}
  {{- include "lowtide.add" (list $object.spec (pick $values "schedule" "timeZone")) }}
  {{- include "lowtide.pod" (list $root $pod $values.cleaner.resources) }}
  {{- include "lowtide.access" (list $pod $values.access) }}
  {{- include "lowtide.access" (list $pod $values.otherClusters) }}
{{- else if eq $kind "Job" }}
  {{- include "lowtide.pod" (list $root $object.spec.template.spec dict) }}
  {{- if eq $name "lowtide-uninstall" }}
    {{- include "lowtide.access" (list $object.spec.template.spec $values.access) }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Takes the root, a Pod's spec and its container's resources. */ -}}
{{- define "lowtide.pod" }}
{{- $root := index . 0 }}
{{- $pod := index . 1 }}
{{- $container := first $pod.containers }}
{{- $image := $root.Values.image }}
{{- $name := list (trimSuffix "/" $image.prefix) $container.image | compact | join "/" }}
{{- $_ := set $container "image" (printf "%s:%s" $name ($image.tag | default $root.Chart.AppVersion)) }}
{{- $_ := set $container "resources" (index . 2 | default $container.resources) }}
{{- include "lowtide.add" (list $pod (pick $root.Values "imagePullSecrets" "tolerations")) }}
{{- end }}

{{- define "lowtide.access" }}
{{- $pod := first . }}
{{- $access := last . }}
{{- include "lowtide.add" (list $pod (pick $access "affinity" "nodeSelector" "volumes")) }}
{{- include "lowtide.add" (list $pod (dict "securityContext" $access.podSecurityContext)) }}
{{- include "lowtide.add" (list (first $pod.containers) (pick $access "securityContext" "env" "volumeMounts")) }}
{{- end }}

{{- /* Adds fields to a map: lists are joined, maps get the new keys, and what is empty is passed over. */ -}}
{{- define "lowtide.add" }}
{{- $target := first . }}
{{- range $key, $value := last . }}
  {{- if not $value }}
  {{- else if kindIs "slice" $value }}
    {{- $_ := set $target $key (concat (get $target $key | default list) $value) }}
  {{- else if and (kindIs "map" $value) (hasKey $target $key) }}
    {{- /* Sprig's merge would pass over false and 0. */}}
    {{- range $inner, $each := $value }}
      {{- $_ := set (get $target $key) $inner $each }}
    {{- end }}
  {{- else }}
    {{- $_ := set $target $key $value }}
  {{- end }}
{{- end }}
{{- end }}
