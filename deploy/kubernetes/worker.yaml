# No `replicas`: scaling.yaml sets them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: { app: muster-worker }
  template:
    metadata:
      labels: { app: muster-worker }
    spec:
      automountServiceAccountToken: false
      # A draining worker waits up to 15 minutes for the model calls that are out.
      terminationGracePeriodSeconds: 960
      # The engine is privileged, so workers keep to nodes that were set aside for them.
      nodeSelector: { muster/workers: "true" }
      tolerations: [{ key: muster/workers, operator: Exists }]
      initContainers:
        # A sidecar: it starts before the worker, and is stopped after the worker has drained.
        - name: docker
          image: docker:28-dind
          restartPolicy: Always
          # With `dockerd` named, the image's entry point adds no TCP listener.
          args: [dockerd, "--host=unix:///run/engine/docker.sock", --group=10001]
          startupProbe:
            exec: { command: [docker, "--host=unix:///run/engine/docker.sock", info] }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          resources:
            # The sandboxes live here: --slots times `limits.memory`, and 1 GiB for the engine.
            requests: { cpu: "4", memory: 17Gi }
          securityContext: { privileged: true }
          volumeMounts:
            - { name: socket, mountPath: /run/engine }
            - { name: images, mountPath: /var/lib/docker }
      containers:
        - name: worker
          image: muster
          # The engine reports the whole node's memory, so the default number of slots would be too high.
          args: [worker, --nats, "nats://nats:4222", --listen, "0.0.0.0:7481", --slots, "4", --log-json]
          env:
            - { name: DOCKER_HOST, value: "unix:///run/engine/docker.sock" }
            - { name: MUSTER_CONFIG, value: /etc/muster/muster.toml }
            - { name: MUSTER_NATS__TOKEN_ENV, value: NATS_TOKEN }
          envFrom:
            - secretRef: { name: nats }
            - secretRef: { name: worker }
          ports: [{ name: http, containerPort: 7481 }]
          readinessProbe:
            httpGet: { path: /healthz, port: http }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 9
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/muster }
            - { name: socket, mountPath: /run/engine }
            - { name: cache, mountPath: /var/lib/muster }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: muster } }
        - { name: socket, emptyDir: {} }
        - { name: images, emptyDir: {} }
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
