# For an overlay's `replacements`. The webhook reads its config only when it starts; with a copy in its Pod template,
# applying a changed config rolls it.
source: {kind: ConfigMap, name: lowtide, fieldPath: "data.[config.yaml]"}
targets:
  - select: {kind: Deployment, name: lowtide-webhook}
    fieldPaths: ["spec.template.metadata.annotations.[lowtide.dev/config]"]
    options: {create: true}
