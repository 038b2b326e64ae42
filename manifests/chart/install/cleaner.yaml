apiVersion: batch/v1
kind: CronJob
metadata:
  name: lowtide-cleaner
spec:
  # Nothing is deleted until someone lifts this or starts a run.
  suspend: true
  schedule: "0 4 * * *"
  # Without a deadline, lifting `suspend` would start the last missed run at once, in the middle of the day.
  startingDeadlineSeconds: 600
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      podFailurePolicy:
        rules:
          # Bad config, a refusal and a finding of damage would only repeat.
          - action: FailJob
            onExitCodes: {containerName: cleaner, operator: In, values: [2, 3, 4]}
      template:
        metadata:
          labels:
            app.kubernetes.io/name: lowtide-cleaner
        spec:
          serviceAccountName: lowtide-cleaner
          restartPolicy: Never
          enableServiceLinks: false
          # Time to roll back on SIGTERM.
          terminationGracePeriodSeconds: 120
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: cleaner
              image: lowtide-job
              command: [lowtide]
              args: [gc, auto-cleanup]
              env:
                - {name: LOWTIDE_CONFIG, value: /etc/lowtide/config.yaml}
                - name: POD_NAME
                  valueFrom: {fieldRef: {fieldPath: metadata.name}}
              resources:
                requests: {cpu: 500m, memory: 256Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: config, mountPath: /etc/lowtide, readOnly: true}
                - {name: notify, mountPath: /etc/lowtide-notify, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: config
              configMap: {name: lowtide}
            # For `notify.urlFile`.
            - name: notify
              secret: {secretName: lowtide-notify, optional: true}
            - name: tmp
              emptyDir: {medium: Memory, sizeLimit: 16Mi}
