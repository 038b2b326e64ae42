# Lowtide beside the official registry image: Deployment, Service and ReadWriteOnce claim are all registry/registry.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: registry
resources:
  - ../../crds
  - ../../base
images:
  - {name: lowtide-job, newName: registry.example.com/tools/lowtide-job}
  - {name: lowtide-webhook, newName: registry.example.com/tools/lowtide-webhook}
configMapGenerator:
  - name: lowtide
    behavior: replace
    files: [config.yaml]
    options: {disableNameSuffixHash: true}
# The webhook reads its config only when it starts. With a copy in its Pod template, a changed config rolls it.
replacements:
  - source: {kind: ConfigMap, name: lowtide, fieldPath: "data.[config.yaml]"}
    targets:
      - select: {kind: Deployment, name: lowtide-webhook}
        fieldPaths: ["spec.template.metadata.annotations.[lowtide.dev/config]"]
        options: {create: true}
patches:
  - path: cleaner.yaml
  # The Deployment that `registry.workload` names.
  - target: {kind: Role, name: lowtide-registry}
    patch: |
      - {op: replace, path: /rules/0/resourceNames, value: [registry]}
      - {op: replace, path: /rules/1/resourceNames, value: [registry]}
