# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a budget burns only where spending is past half and ahead of the work
    interval: 1m
    input_series:
      - { series: 'muster_budget_cap{campaign="fast",unit="usd"}', values: 100x20 }
      - { series: 'muster_budget_left{campaign="fast",unit="usd"}', values: 40x20 }
      - { series: 'muster_budget_cap{campaign="fast",unit="tokens"}', values: 1000x20 }
      - { series: 'muster_budget_left{campaign="fast",unit="tokens"}', values: 600x20 }
      - { series: 'muster_tasks{campaign="fast",status="success"}', values: 2x20 }
      - { series: 'muster_tasks{campaign="fast",status="pending"}', values: 8x20 }
      - { series: 'muster_budget_cap{campaign="on-course",unit="usd"}', values: 100x20 }
      - { series: 'muster_budget_left{campaign="on-course",unit="usd"}', values: 20x20 }
      - { series: 'muster_tasks{campaign="on-course",status="success"}', values: 7x20 }
      - { series: 'muster_tasks{campaign="on-course",status="failed"}', values: 2x20 }
      - { series: 'muster_tasks{campaign="on-course",status="running"}', values: 1x20 }
      - { series: 'muster_campaign_paused{campaign="fast",cause="requested"}', values: _x10 1x10 }
    alert_rule_test:
      - { alertname: MusterBudgetBurn, eval_time: 4m }
      - alertname: MusterBudgetBurn
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, campaign: fast, unit: usd }
            exp_annotations:
              summary: fast has spent 60% of its usd cap, and at this pace will pause before it ends.
      - { alertname: MusterBudgetBurn, eval_time: 15m }

  - name: the day's cap warns above four fifths, until midnight
    interval: 1m
    input_series:
      - { series: muster_daily_cap_usd, values: 100x2 }
      - { series: muster_daily_spent_usd, values: 80 90 0 }
    alert_rule_test:
      - { alertname: MusterDailyBudgetBurn, eval_time: 0m }
      - alertname: MusterDailyBudgetBurn
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The fleet has spent 90% of today's cap." }
      - { alertname: MusterDailyBudgetBurn, eval_time: 2m }

  - name: a pause that a person asked for is no alert
    interval: 1m
    input_series:
      - { series: 'muster_campaign_paused{campaign="a",cause="requested"}', values: 1x5 }
      - { series: 'muster_campaign_paused{campaign="b",cause="billing"}', values: 1x5 }
    alert_rule_test:
      - alertname: MusterCampaignPaused
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, campaign: b, cause: billing }
            exp_annotations: { summary: "b paused itself (billing). `muster status` says what to do." }

  - name: skipped runs do not hide failures
    interval: 1m
    input_series:
      - { series: 'muster_runs_total{status="success"}', values: 0+2x40 82+20x40 }
      - { series: 'muster_runs_total{status="failed"}', values: 0+1x80 }
      - { series: 'muster_runs_total{status="timeout"}', values: 0+1x80 }
      - { series: 'muster_runs_total{status="skipped"}', values: 0+100x80 }
    alert_rule_test:
      - alertname: MusterFailureRate
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "50% of the last half hour's runs failed or timed out." }
      - { alertname: MusterFailureRate, eval_time: 80m }

  - name: three failures are not a rate
    interval: 1m
    input_series:
      - { series: 'muster_runs_total{status="failed"}', values: 0x10 3x30 }
    alert_rule_test:
      - { alertname: MusterFailureRate, eval_time: 30m }

  - name: a queue stalls once neither runs end nor calls start
    interval: 1m
    input_series:
      - { series: muster_queue_depth, values: 7x100 0x10 }
      - { series: muster_workers, values: 2x110 }
      - { series: 'muster_runs_total{status="success"}', values: 0+1x30 30x80 }
      - { series: 'muster_permit_wait_seconds_count{model="main"}', values: 0x30 0+1x30 30x50 }
    alert_rule_test:
      - { alertname: MusterQueueStalled, eval_time: 30m }
      - { alertname: MusterQueueStalled, eval_time: 60m }
      - alertname: MusterQueueStalled
        eval_time: 85m
        exp_alerts: &stalled
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 7 tasks wait, and for 15 minutes no run has ended and no model call has started.
      - { alertname: MusterQueueStalled, eval_time: 105m }

  - name: a queue that never moved stalls too, but without workers that is the only alert
    interval: 1m
    input_series:
      - { series: muster_queue_depth, values: 7x50 }
      - { series: muster_workers, values: 1x20 0x30 }
    alert_rule_test:
      - { alertname: MusterQueueStalled, eval_time: 20m, exp_alerts: *stalled }
      - { alertname: MusterNoWorkers, eval_time: 24m }
      - { alertname: MusterQueueStalled, eval_time: 50m }
      - alertname: MusterNoWorkers
        eval_time: 27m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No worker takes tasks. `muster status` lists those that drain or have a fault.

  - name: a standby that takes over is no alert, and no leader is one
    interval: 1m
    input_series:
      - { series: 'muster_workers{instance="a"}', values: 1x5 stale }
      - { series: 'muster_workers{instance="b"}', values: _x7 1x5 stale }
    alert_rule_test:
      - { alertname: MusterNoCoordinator, eval_time: 6m }
      - { alertname: MusterNoCoordinator, eval_time: 10m }
      - alertname: MusterNoCoordinator
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No coordinator leads. Look at its log, and at NATS." }

  - name: throttling adds up over workers, for each model
    interval: 1m
    input_series:
      - { series: 'muster_model_calls_total{instance="a",model="main",outcome="throttled"}', values: 0+20x20 }
      - { series: 'muster_model_calls_total{instance="b",model="main",outcome="ok"}', values: 0+80x20 }
      - { series: 'muster_model_calls_total{instance="a",model="small",outcome="throttled"}', values: 0+1x20 }
      - { series: 'muster_model_calls_total{instance="a",model="small",outcome="ok"}', values: 0+99x20 }
    alert_rule_test:
      - { alertname: MusterThrottled, eval_time: 9m }
      - alertname: MusterThrottled
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, model: main }
            exp_annotations:
              summary: The provider throttles 20% of the calls to main. Lower its rates in muster.toml.

  - name: only the campaign whose publishing is paused is named
    interval: 1m
    input_series:
      - { series: 'muster_publishing_paused{campaign="a"}', values: 1x10 }
      - { series: 'muster_publishing_paused{campaign="b"}', values: 0x10 }
    alert_rule_test:
      - { alertname: MusterPublishingPaused, eval_time: 4m }
      - alertname: MusterPublishingPaused
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, campaign: a }
            exp_annotations: { summary: "a opens no more pull requests. `muster status` says why." }
