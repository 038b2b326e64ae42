# What format version 1 leaves in a cluster whose run died. Never edit it: a new version gets a new folder.
apiVersion: lowtide.dev/v1alpha1
kind: CleanupRun
metadata: {name: 20261231-232552-19e4, namespace: lowtide}
spec: {holder: cleaner/20261231-232552-19e4, mode: Online, selective: false}
status:
  phase: Succeeded
  message: Removed 1 image and freed 0 B. 2.5 KiB is held for undo.
  startTime: "2026-12-31T23:25:52Z"
  completionTime: "2026-12-31T23:25:53Z"
  damage: []
  damageCount: 0
  freed: 0 B
  freedBytes: 0
  heldBytes: 2562
  imagesRemoved: 1
  imagesSpared: 0
  removed:
    - repository: cvi/held
      tag: v1
      digest: sha256:f9b4d7ea73eafbf0578440af6e08c5d1ffeae08a96f573f2056062471963fd1f
      bytes: 2562
      reason: its owner is gone
  storage: {availableBytes: 750000, totalBytes: 1000000, usedBytes: 250000}
  window: 0.1s
  windowSeconds: 0.054
---
apiVersion: lowtide.dev/v1alpha1
kind: ImageLifecyclePolicy
metadata: {name: builds, namespace: lowtide}
spec:
  repositories: [ci/**]
  tags: [pr-*]
  labels: {team: web}
  keepLast: 10
  ttl: 30d
  unusedFor: 14d
  keepTags: [v*]
  deleteUntagged: true
  expireAction: Retain
  priority: 5
  suspend: false
status: {state: Active, observedGeneration: 1, matched: 5, kept: 4, expired: 1}
---
apiVersion: virtualization.deckhouse.io/v1alpha2
kind: VirtualDisk
metadata:
  name: disk
  namespace: default
  annotations: {lowtide.dev/postponed: "2026-12-31T23:26:09Z"}
spec:
  dataSource: {type: HTTP, http: {url: "https://images.invalid/disk.qcow2"}}
status:
  phase: Pending
  conditions:
    - type: Ready
      status: "False"
      reason: ProvisioningPostponed
      message: >-
        Lowtide is cleaning the image registry. Work that writes to it resumes afterwards,
        by 2026-12-31T23:36:09Z at the latest.
      lastTransitionTime: "2026-12-31T23:26:09Z"
      observedGeneration: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: build
  namespace: default
  labels: {lowtide.dev/writer: "true"}
spec:
  containers: [{name: main, image: "registry.invalid/pause:1"}]
  schedulingGates: [{name: lowtide.dev/maintenance}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: registry
  namespace: lowtide
  annotations:
    lowtide.dev/read-only: '{"version": 1, "holder": "cleaner/20261231-232555-e38e", "replaced": {"main": []}}'
spec:
  selector: {matchLabels: {app: registry}}
  template:
    metadata: {labels: {app: registry}}
    spec:
      containers:
        - name: main
          image: registry.invalid/pause:1
          env: [{name: REGISTRY_STORAGE_MAINTENANCE_READONLY, value: '{"enabled":true}'}]
