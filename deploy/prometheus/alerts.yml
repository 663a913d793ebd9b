groups:
  - name: muster
    rules:
      - alert: MusterBudgetBurn
        # The share of the cap that is spent is over a half, and ahead of the share of tasks that have ended.
        expr: |
          (1 - max by (campaign, unit) (muster_budget_left / muster_budget_cap) > 0.5)
          > on (campaign) group_left ()
          (
            sum by (campaign) (muster_tasks{status!~"pending|running|verifying|blocked"})
            / sum by (campaign) (muster_tasks)
          )
          unless on (campaign) muster_campaign_paused
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.campaign }} has spent {{ $value | humanizePercentage }} of its {{ $labels.unit }} cap,
            and at this pace will pause before it ends.

      - alert: MusterDailyBudgetBurn
        expr: max(muster_daily_spent_usd / muster_daily_cap_usd) > 0.8
        labels: { severity: warning }
        annotations:
          summary: The fleet has spent {{ $value | humanizePercentage }} of today's cap.

      - alert: MusterCampaignPaused
        expr: max by (campaign, cause) (muster_campaign_paused{cause!="requested"})
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.campaign }} paused itself ({{ $labels.cause }}). `muster status` says what to do."

      - alert: MusterFailureRate
        # Skipped and cancelled runs count on neither side.
        expr: |
          (sum(increase(muster_runs_total{status=~"failed|timeout"}[30m])) >= 5)
          / sum(increase(muster_runs_total{status=~"success|failed|timeout"}[30m]))
          > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last half hour's runs failed or timed out."

      - alert: MusterQueueStalled
        # An old queue is normal in a large campaign. One that does not move is not.
        expr: |
          max(muster_queue_depth) > 0 and max(muster_workers) > 0
          unless sum(increase(muster_runs_total[5m])) > 0
          unless sum(increase(muster_permit_wait_seconds_count[5m])) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} tasks wait, and for 15 minutes no run has ended and no model call has started."

      - alert: MusterNoWorkers
        expr: max(muster_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker takes tasks. `muster status` lists those that drain or have a fault.

      - alert: MusterNoCoordinator
        # Only the coordinator that holds the lease reports this metric.
        expr: absent(muster_workers)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No coordinator leads. Look at its log, and at NATS.

      - alert: MusterThrottled
        expr: |
          sum by (model) (rate(muster_model_calls_total{outcome="throttled"}[5m]))
          / sum by (model) (rate(muster_model_calls_total[5m]))
          > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: >-
            The provider throttles {{ $value | humanizePercentage }} of the calls to {{ $labels.model }}.
            Lower its rates in muster.toml.

      - alert: MusterPublishingPaused
        expr: muster_publishing_paused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.campaign }} opens no more pull requests. `muster status` says why."
