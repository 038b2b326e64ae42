# The other Job may need the registry's node, and so a registry Pod. This one runs anywhere, and starts a registry that a
# run had stopped.
apiVersion: batch/v1
kind: Job
metadata:
  name: lowtide-resume
spec:
  # One Pod, so that there is one log to read.
  backoffLimit: 0
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lowtide-uninstall
    spec:
      serviceAccountName: lowtide-uninstall
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cleaner
          image: lowtide-job
          command: [lowtide]
          args: [uninstall, --resume-only]
          env:
            - {name: LOWTIDE_CONFIG, value: /etc/lowtide/config.yaml}
            - {name: LOWTIDE_LOG_FORMAT, value: text}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/lowtide, readOnly: true}
      volumes:
        - name: config
          configMap: {name: lowtide-uninstall}
