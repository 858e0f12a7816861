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
      - {series: 'streamfit_condition{instance="bad", name="dropping_dead_letters"}', values: 0 0 0 1x14 0x12}
      - {series: 'streamfit_condition{instance="keeping", name="dropping_dead_letters"}', values: 0x30}
      - {series: 'streamfit_condition{instance="keeping", name="rejecting"}', values: 1x30}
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
      - {series: 'streamfit_condition{instance="bad", name="worse_than_mean"}', values: 1x20}
      - {series: 'streamfit_models{instance="bad"}', values: 1x20}
      - {series: 'streamfit_condition{instance="keyed", name="worse_than_mean"}', values: 1x20}
      - {series: 'streamfit_models{instance="keyed"}', values: 500x20}
      - {series: 'streamfit_condition{instance="empty", name="worse_than_mean"}', values: 0x20}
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

  - name: a backlog that is worked off is no alert, and a short break ends none
    interval: 1m
    input_series:
      - {series: 'streamfit_condition{instance="bad", name="lagging"}', values: 1x19 0 1x9}
      - {series: 'streamfit_condition{instance="catching-up", name="lagging"}', values: 1x11 0x18}
    alert_rule_test:
      - {alertname: StreamfitLagging, eval_time: 10m}
      - alertname: StreamfitLagging
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The backlog is over five minutes of work.
              runbook: docs/runbook.md#streamfitlagging

  - name: an idle topic is not a stall
    interval: 1m
    input_series:
      - {series: 'streamfit_condition{instance="bad", name="stalled"}', values: 0 1x19}
      - {series: 'streamfit_condition{instance="idle", name="stalled"}', values: 0x20}
      - {series: 'streamfit_condition{instance="idle", name="silent"}', values: 0 1x19}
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

  - name: a few rejects, or one short run, are no alert
    interval: 1m
    input_series:
      - {series: 'streamfit_condition{instance="bad", name="rejecting"}', values: 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0}
      - {series: 'streamfit_rejected_ratio{instance="bad"}', values: 0.5x20}
      - {series: 'streamfit_condition{instance="few", name="rejecting"}', values: 0x20}
      - {series: 'streamfit_rejected_ratio{instance="few"}', values: 0.01x20}
      - {series: 'streamfit_condition{instance="once", name="rejecting"}', values: 0x9 1x2 0x7}
      - {series: 'streamfit_rejected_ratio{instance="once"}', values: 0x9 1x2 0x7}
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
      - {series: 'streamfit_condition{instance="bad", name="unsaved"}', values: 0 0 0 1x17}
      - {series: 'streamfit_condition{instance="saving", name="unsaved"}', values: 0x20}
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

  - name: keys that are being split
    interval: 1m
    input_series:
      - {series: 'streamfit_condition{instance="bad", name="split_keys"}', values: 1x59 0x20}
      - {series: 'streamfit_condition{instance="steady", name="split_keys"}', values: 0x80}
    alert_rule_test:
      - {alertname: StreamfitSplitKeys, eval_time: 70m}
      - alertname: StreamfitSplitKeys
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Some keys come in several partitions, so their events train several models.
              runbook: docs/runbook.md#streamfitsplitkeys

  - name: a pause during a repair is no alert
    interval: 5m
    input_series:
      - {series: 'streamfit_condition{instance="bad", name="paused"}', values: 2x90}
      - {series: 'streamfit_condition{instance="repaired", name="paused"}', values: 1x40 0x49}
    alert_rule_test:
      - {alertname: StreamfitPaused, eval_time: 3h}
      - alertname: StreamfitPaused
        eval_time: 7h
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "Models have been paused for six hours: 2 now."
              runbook: docs/runbook.md#streamfitpaused
