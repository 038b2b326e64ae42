# Install the chart into the registry's namespace. `lowtide init --helm` writes values that fit your registry.

image:
  # The registry and path before lowtide-job and lowtide-webhook.
  prefix: ""
  # The chart's appVersion, unless given.
  tag: ""
# Both are for all of Lowtide's Pods.
imagePullSecrets: []
tolerations: []

# When to clean, such as "0 4 * * *". Without it, the CronJob is suspended.
schedule: ""
timeZone: ""

# Lowtide's config file. The chart sets `namespace` and `instance`.
config: {}
# The text of each profile file that the config names, by its name.
profileFiles: {}
# The spec of each ImageLifecyclePolicy, by its name, such as `builds: {repositories: ["ci/**"], keepLast: 10}`.
policies: {}

# How the cleaner and the uninstall Job reach the registry and its storage.
access:
  podSecurityContext: {}
  securityContext: {}
  affinity: {}
  nodeSelector: {}
  env: []
  volumes: []
  volumeMounts: []
# The kubeconfigs of `references.clusters`, for the cleaner alone.
otherClusters:
  volumes: []
  volumeMounts: []
# More rules for each ClusterRole, such as to read the API groups of your operators.
rules:
  cleaner: []
  webhook: []
  uninstall: []

cleaner:
  # In place of the shipped requests.
  resources: {}
  # For its account and the uninstall Job's, such as for a cloud role that may reach the bucket.
  serviceAccountAnnotations: {}
webhook:
  replicas: 2
  resources: {}
  nodeSelector: {}
datasets:
  # Whether to install the Dataset controller, and its rights. Its settings go under `config.datasets`.
  enabled: false
  replicas: 1
  resources: {}
  nodeSelector: {}
  # For its Jobs. The variables may name a proxy.
  jobResources: {}
  jobEnv: []
  # How they reach the registry, with the keys of `access` above.
  access: {}
uninstall:
  # Whether `helm uninstall` runs the Job that removes Lowtide's traces, and with the last install the CRDs.
  enabled: true
