# The Pod of each Job that the controller starts. It adds the arguments and the Secrets. These Pods talk to servers
# that users name, so they get neither a token of the cluster nor the registry's storage.
apiVersion: v1
kind: PodTemplate
metadata:
  name: lowtide-datasets
template:
  metadata:
    labels:
      app.kubernetes.io/name: lowtide-transfer
  spec:
    restartPolicy: Never
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 5
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      runAsGroup: 65532
      seccompProfile: {type: RuntimeDefault}
    containers:
      - name: transfer
        image: lowtide-job
        command: [lowtide]
        env:
          - {name: LOWTIDE_CONFIG, value: /etc/lowtide/config.yaml}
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
        configMap: {name: lowtide}
