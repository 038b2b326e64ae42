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
                    matchLabels: {app: dvcr}
          # So that it can follow DVCR to a tainted node.
          tolerations:
            - operator: Exists
          # DVCR's user. With fsGroup, the kubelet would chown the whole volume at each run.
          securityContext: {runAsUser: 64535, runAsGroup: 64535, supplementalGroups: [64535]}
          containers:
            - name: cleaner
              volumeMounts:
                - {name: storage, mountPath: /var/lib/registry}
                - {name: registry-ca, mountPath: /etc/lowtide-registry/ca, readOnly: true}
                - {name: registry-credentials, mountPath: /etc/lowtide-registry/credentials, readOnly: true}
          volumes:
            - name: storage
              persistentVolumeClaim: {claimName: dvcr}
            # `items` leaves the private key out.
            - name: registry-ca
              secret:
                secretName: dvcr-tls
                items: [{key: ca.crt, path: ca.crt}]
            - name: registry-credentials
              secret:
                secretName: dvcr-secrets
                items: [{key: passwordRW, path: password}]
