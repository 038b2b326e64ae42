apiVersion: v1
kind: ConfigMap
metadata:
  name: lowtide
data:
  # The cleaner also needs registry.url and registry.storage, and that storage mounted in its CronJob.
  # The webhook reads this file when it starts.
  config.yaml: |
    profiles: [deckhouse]
