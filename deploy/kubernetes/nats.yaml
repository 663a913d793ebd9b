apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  clusterIP: None
  selector: { app: muster-nats }
  ports: [{ name: client, port: 4222 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats
  replicas: 1
  selector:
    matchLabels: { app: muster-nats }
  template:
    metadata:
      labels: { app: muster-nats }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001 }
      containers:
        - name: nats
          image: nats:2.10.27-alpine
          command: [nats-server, --config, /etc/nats/nats.conf, --store_dir, /data, --http_port, "8222"]
          env:
            - name: NATS_TOKEN
              valueFrom: { secretKeyRef: { name: nats, key: NATS_TOKEN } }
            - { name: QUOTED_NATS_TOKEN, value: '"$(NATS_TOKEN)"' }
          ports:
            - { name: client, containerPort: 4222 }
            - { name: monitor, containerPort: 8222 }
          readinessProbe:
            httpGet: { path: /healthz, port: monitor }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/nats }
            - { name: data, mountPath: /data }
      volumes:
        - { name: config, configMap: { name: nats } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
---
# Whoever can write to NATS can have the workers run a task.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nats
spec:
  podSelector:
    matchLabels: { app: muster-nats }
  ingress:
    - ports: [{ port: 4222 }]
      from:
        - podSelector:
            matchExpressions: [{ key: app, operator: In, values: [muster-coordinator, muster-worker] }]
