namespace: d8-virtualization
instance: d8-virtualization
registry:
  workload: deployment/dvcr
  url: https://dvcr.d8-virtualization.svc:443
  caFile: /etc/lowtide-registry/ca/ca.crt
  username: admin
  passwordFile: /etc/lowtide-registry/credentials/password
  storage:
    filesystem: {rootdirectory: /var/lib/registry}
profiles: [deckhouse]
