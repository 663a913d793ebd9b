apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: { app: muster-coordinator }
  ports: [{ name: http, port: 7480 }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coordinator
spec:
  replicas: 1
  # A new pod stands by, unready, while the old one holds the lease. A rolling update would wait for ever.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: muster-coordinator }
  template:
    metadata:
      labels: { app: muster-coordinator }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: coordinator
          image: muster
          args: [coordinator, --nats, "nats://nats:4222", --listen, "0.0.0.0:7480", --log-json]
          env:
            - { name: MUSTER_CONFIG, value: /etc/muster/muster.toml }
            - { name: MUSTER_NATS__TOKEN_ENV, value: NATS_TOKEN }
          envFrom:
            - secretRef: { name: nats }
            - secretRef: { name: coordinator }
          ports: [{ name: http, containerPort: 7480 }]
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 9
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/muster }
            - { name: state, mountPath: /var/lib/muster }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: muster } }
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
