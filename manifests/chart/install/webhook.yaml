apiVersion: apps/v1
kind: Deployment
metadata:
  name: lowtide-webhook
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: lowtide-webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lowtide-webhook
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: lowtide-webhook
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lowtide-webhook
      containers:
        - name: webhook
          image: lowtide-webhook
          command: [lowtide-webhook]
          args: ["--listen=:8443", "--metrics-listen=:8080"]
          env:
            - {name: LOWTIDE_CONFIG, value: /etc/lowtide/config.yaml}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 192Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/lowtide, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: lowtide}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lowtide-webhook
spec:
  maxUnavailable: 1
  # A broken webhook must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: lowtide-webhook
---
apiVersion: v1
kind: Service
metadata:
  name: lowtide-webhook
spec:
  selector:
    app.kubernetes.io/name: lowtide-webhook
  ports:
    - {name: https, port: 443, targetPort: https}
---
# The webhook keeps its CA and certificate here. It is shipped empty so that the webhook needs no right to create
# Secrets, which RBAC cannot limit to one name.
apiVersion: v1
kind: Secret
metadata:
  name: lowtide-webhook-tls
