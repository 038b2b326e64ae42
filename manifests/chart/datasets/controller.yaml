apiVersion: apps/v1
kind: Deployment
metadata:
  name: lowtide-datasets
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: lowtide-datasets
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lowtide-datasets
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: lowtide-datasets
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: lowtide-webhook
          command: [lowtide-datasets]
          args: ["--metrics-listen=:8080"]
          env:
            - {name: LOWTIDE_CONFIG, value: /etc/lowtide/config.yaml}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 1
            failureThreshold: 90
          resources:
            requests: {cpu: 50m, memory: 160Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/lowtide, readOnly: true}
      volumes:
        - name: config
          configMap: {name: lowtide}
