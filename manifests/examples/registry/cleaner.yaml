apiVersion: batch/v1
kind: CronJob
metadata:
  name: lowtide-cleaner
spec:
  # Set this to false once `lowtide job -- gc check` shows what you expect.
  suspend: true
  schedule: "0 4 * * *"
  timeZone: Etc/UTC
  jobTemplate:
    spec:
      template:
        spec:
          # A ReadWriteOnce claim is mounted on one node.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {app: registry}
          # The official image runs as root, and so its files belong to root.
          securityContext: {runAsNonRoot: false, runAsUser: 0, runAsGroup: 0}
          containers:
            - name: cleaner
              securityContext:
                capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE]}
              volumeMounts:
                - {name: storage, mountPath: /var/lib/registry}
          volumes:
            - name: storage
              persistentVolumeClaim: {claimName: registry}
