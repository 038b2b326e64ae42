namespace: registry
instance: registry
registry:
  workload: deployment/registry
  url: http://registry.registry.svc:5000
  storage:
    filesystem: {rootdirectory: /var/lib/registry}
profiles: []
