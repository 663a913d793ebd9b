apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: { name: worker }
  minReplicaCount: 1
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Up in steps, so that the model's rate limit shows before the whole queue has workers.
        scaleUp:
          policies: [{ type: Percent, value: 100, periodSeconds: 120 }]
        scaleDown: { stabilizationWindowSeconds: 600 }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # Slots wanted: those in use, plus the queue. While calls wait for permits, more would only wait too.
        query: >-
          max(muster_slots_busy)
          + max(muster_queue_depth) * ((sum(avg_over_time(muster_permits_waiting[1m])) or vector(0)) < bool 1)
        # One worker's --slots.
        threshold: "4"
        # No answer from the coordinator is no reason to scale down.
        ignoreNullValues: "false"
