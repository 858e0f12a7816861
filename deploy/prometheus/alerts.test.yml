# promtool test rules deploy/prometheus/alerts.test.yml
# In each test the instance "bad" must fire, and the others must stay quiet.
rule_files:
  - alerts.yml

tests:
  - name: drift fires while an alarm is active
    interval: 1m
    input_series:
      - series: streamfit_drift_alarm_active{instance="bad", kind="coefficients", key="pump-7"}
        values: 0 0 1 1 0 0
      - series: streamfit_drift_alarm_active{instance="steady", kind="coefficients"}
        values: 0x5
      - series: streamfit_drift_alarm_active{instance="glitch", kind="burst"}
        values: 1x5
    alert_rule_test:
      - {alertname: StreamfitDrift, eval_time: 5m}
      - alertname: StreamfitDrift
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, kind: coefficients, key: pump-7, severity: warning}
            exp_annotations:
              summary: Drift in the coefficients of pump-7.
              runbook: docs/runbook.md#streamfitdrift

  - name: a burst has an alert of its own
    interval: 1m
    input_series:
      - {series: 'streamfit_drift_alarm_active{instance="bad", kind="burst", key="pump-7"}', values: 0 0 1 1 0 0}
      - {series: 'streamfit_drift_alarm_active{instance="drifting", kind="noise"}', values: 1x5}
    alert_rule_test:
      - {alertname: StreamfitBadValues, eval_time: 5m}
      - alertname: StreamfitBadValues
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, kind: burst, key: pump-7, severity: warning}
            exp_annotations:
              summary: A burst of bad values for pump-7.
              runbook: docs/runbook.md#streamfitbadvalues

  - name: labels that were lost once are no alert, and a cause that changes is still one
    interval: 1m
    input_series:
      - {series: 'streamfit_label_problem{instance="bad", cause="unmatched"}', values: 1x9 0x20}
      - {series: 'streamfit_label_problem{instance="bad", cause="times"}', values: 0x9 1x20}
      - {series: 'streamfit_label_problem{instance="starting", cause="unmatched"}', values: 1x10 0x20}
      - {series: 'streamfit_label_problem{instance="healthy", cause="times"}', values: 0x30}
    alert_rule_test:
      - {alertname: StreamfitLabelsNotLearned, eval_time: 10m}
      - alertname: StreamfitLabelsNotLearned
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, cause: times, severity: warning}
            exp_annotations:
              summary: Labels are not being learned. The likely cause is times.
              runbook: docs/runbook.md#streamfitlabelsnotlearned

  - name: dead letters that are dropped
    interval: 1m
    input_series:
      - {series: 'streamfit_dead_letters_dropped_total{instance="bad"}', values: 0 0 0 40x27}
      - {series: 'streamfit_dead_letters_dropped_total{instance="keeping"}', values: 0x30}
    alert_rule_test:
      - {alertname: StreamfitDroppingDeadLetters, eval_time: 25m}
      - alertname: StreamfitDroppingDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Rejected events are not all being kept.
              runbook: docs/runbook.md#streamfitdroppingdeadletters

  - name: one poor key among many is no alert
    interval: 1m
    input_series:
      - {series: 'streamfit_models_above_baseline{instance="bad"}', values: 1x20}
      - {series: 'streamfit_models{instance="bad"}', values: 1x20}
      - {series: 'streamfit_models_above_baseline{instance="keyed"}', values: 1x20}
      - {series: 'streamfit_models{instance="keyed"}', values: 500x20}
      - {series: 'streamfit_models_above_baseline{instance="empty"}', values: 0x20}
      - {series: 'streamfit_models{instance="empty"}', values: 0x20}
    alert_rule_test:
      - {alertname: StreamfitCostAboveBaseline, eval_time: 10m}
      - alertname: StreamfitCostAboveBaseline
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: 100% of models do worse than predicting the mean.
              runbook: docs/runbook.md#streamfitcostabovebaseline

  - name: the same lag is no alert on a fast topic
    interval: 1m
    input_series:
      - {series: 'streamfit_consumer_lag{instance="bad", topic="t", partition="0"}', values: 6000x30}
      - {series: 'streamfit_events_total{instance="bad", outcome="learned"}', values: 0+600x30}
      - {series: 'streamfit_consumer_lag{instance="fast", topic="t", partition="0"}', values: 6000x30}
      - {series: 'streamfit_events_total{instance="fast", outcome="learned"}', values: 0+600000x30}
    alert_rule_test:
      - {alertname: StreamfitLagging, eval_time: 10m}
      - alertname: StreamfitLagging
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The backlog is 10m 0s of work.
              runbook: docs/runbook.md#streamfitlagging

  - name: an idle topic is not a stall
    interval: 1m
    input_series:
      - {series: 'streamfit_consumer_lag{instance="bad", topic="t", partition="0"}', values: 50x20}
      - {series: 'streamfit_events_total{instance="bad", outcome="learned"}', values: 900x20}
      - {series: 'streamfit_consumer_lag{instance="idle", topic="t", partition="0"}', values: 0x20}
      - {series: 'streamfit_events_total{instance="idle", outcome="learned"}', values: 900x20}
    alert_rule_test:
      - {alertname: StreamfitStalled, eval_time: 3m}
      - {alertname: StreamfitLagging, eval_time: 20m}
      - alertname: StreamfitStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: Events are waiting, and none is being read.
              runbook: docs/runbook.md#streamfitstalled

  - name: a few rejects are no alert
    interval: 1m
    input_series:
      - {series: 'streamfit_events_total{instance="bad", outcome="learned"}', values: 0+60x20}
      - {series: 'streamfit_events_total{instance="bad", outcome="rejected"}', values: 0+60x20}
      - {series: 'streamfit_events_total{instance="few", outcome="learned"}', values: 0+990x20}
      - {series: 'streamfit_events_total{instance="few", outcome="rejected"}', values: 0+10x20}
    alert_rule_test:
      - {alertname: StreamfitRejectingEvents, eval_time: 5m}
      - alertname: StreamfitRejectingEvents
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: 50% of events are rejected.
              runbook: docs/runbook.md#streamfitrejectingevents

  - name: checkpoints that fail, or that hang
    interval: 1m
    input_series:
      - {series: 'streamfit_checkpoint_failures_total{instance="bad"}', values: 0 0 0 1 1x16}
      - {series: 'streamfit_last_checkpoint_timestamp_seconds{instance="bad"}', values: 0 60 120x18}
      - {series: 'streamfit_checkpoint_failures_total{instance="saving"}', values: 0x20}
      - {series: 'streamfit_last_checkpoint_timestamp_seconds{instance="saving"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: StreamfitCheckpointsFailing, eval_time: 2m}
      - alertname: StreamfitCheckpointsFailing
        eval_time: 4m
        exp_alerts: &unsaved
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: The state is not being saved.
              runbook: docs/runbook.md#streamfitcheckpointsfailing
      - {alertname: StreamfitCheckpointsFailing, eval_time: 20m, exp_alerts: *unsaved}

  - name: a broker's restart is no alert
    interval: 1m
    input_series:
      - {series: 'streamfit_ready{instance="bad"}', values: 0x10}
      - {series: 'streamfit_ready{instance="blip"}', values: 1x7 0 0 0}
    alert_rule_test:
      - {alertname: StreamfitNotReady, eval_time: 3m}
      - alertname: StreamfitNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: Not ready. /readyz says why.
              runbook: docs/runbook.md#streamfitnotready

  - name: one missed scrape is no alert
    interval: 1m
    input_series:
      - {series: 'up{job="streamfit", instance="bad"}', values: 0x5}
      - {series: 'up{job="streamfit", instance="blip"}', values: 1x4 0}
    alert_rule_test:
      - {alertname: StreamfitDown, eval_time: 1m}
      - alertname: StreamfitDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: streamfit, instance: bad, severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape streamfit.
              runbook: docs/runbook.md#streamfitdown

  - name: a stray record fires for an hour, even if it came before the first scrape
    interval: 1m
    input_series:
      - {series: 'streamfit_outranked_events_total{instance="bad"}', values: 1x89 2x90}
      - {series: 'streamfit_outranked_events_total{instance="steady"}', values: 0x180}
    alert_rule_test:
      - eval_time: 1m
        alertname: StreamfitSplitKeys
        exp_alerts: &split
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Some keys come in several partitions, so their events train several models.
              runbook: docs/runbook.md#streamfitsplitkeys
      - {alertname: StreamfitSplitKeys, eval_time: 70m}
      - {alertname: StreamfitSplitKeys, eval_time: 95m, exp_alerts: *split}
      - {alertname: StreamfitSplitKeys, eval_time: 160m}
