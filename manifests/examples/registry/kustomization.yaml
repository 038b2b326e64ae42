# Lowtide beside the official registry image: Deployment, Service and ReadWriteOnce claim are all registry/registry.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: registry
resources:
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
# Cluster-wide objects end in the config's `instance`, so that another install can't take them over.
transformers:
  - |
    apiVersion: builtin
    kind: PrefixSuffixTransformer
    metadata: {name: instance}
    suffix: -registry
    fieldSpecs:
      - {kind: ClusterRole, path: metadata/name}
      - {kind: ClusterRoleBinding, path: metadata/name}
      - {kind: MutatingWebhookConfiguration, path: metadata/name}
      - {kind: ValidatingWebhookConfiguration, path: metadata/name}
patches:
  - target: {kind: ClusterRole, name: lowtide-webhook}
    patch: |
      - {op: test, path: /rules/7/resourceNames, value: [lowtide]}
      - {op: replace, path: /rules/7/resourceNames, value: [lowtide-registry]}
  - path: cleaner.yaml
  # The Deployment that `registry.workload` names.
  - target: {kind: Role, name: lowtide-registry}
    patch: |
      - {op: replace, path: /rules/0/resourceNames, value: [registry]}
      - {op: replace, path: /rules/1/resourceNames, value: [registry]}
