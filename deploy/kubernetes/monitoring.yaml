apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: muster
spec:
  jobLabel: app
  selector:
    matchExpressions: [{ key: app, operator: In, values: [muster-coordinator, muster-worker] }]
  podMetricsEndpoints: [{ port: http, interval: 15s }]
