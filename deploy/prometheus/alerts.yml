# Each alert has an entry in docs/runbook.md. Only StreamfitDown depends on the job's name.
# The service decides what holds, as it does for its dashboard. These rules add for how long.
groups:
  - name: streamfit
    rules:
      - alert: StreamfitDrift
        expr: streamfit_drift_alarm_active{kind!="burst"} == 1
        labels:
          severity: warning
        annotations:
          summary: "Drift in the {{ $labels.kind }}{{ with $labels.key }} of {{ . }}{{ end }}."
          runbook: docs/runbook.md#streamfitdrift

      - alert: StreamfitBadValues
        expr: streamfit_drift_alarm_active{kind="burst"} == 1
        labels:
          severity: warning
        annotations:
          summary: "A burst of bad values{{ with $labels.key }} for {{ . }}{{ end }}."
          runbook: docs/runbook.md#streamfitbadvalues

      - alert: StreamfitCostAboveBaseline
        expr: streamfit_condition{name="worse_than_mean"} / ignoring (name) streamfit_models > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of models do worse than predicting the mean."
          runbook: docs/runbook.md#streamfitcostabovebaseline

      # The rate of reading varies from second to second, so a short break does not count.
      - alert: StreamfitLagging
        expr: max without (name) (max_over_time(streamfit_condition{name="lagging"}[2m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The backlog is over five minutes of work.
          runbook: docs/runbook.md#streamfitlagging

      - alert: StreamfitStalled
        expr: max without (name) (streamfit_condition{name="stalled"}) > 0
        for: 9m
        labels:
          severity: critical
        annotations:
          summary: Events are waiting, and none is being read.
          runbook: docs/runbook.md#streamfitstalled

      # One loss holds the gauge for ten minutes. `for` would start again whenever the cause changed.
      - alert: StreamfitLabelsNotLearned
        expr: |
          streamfit_label_problem == 1
            and ignoring (cause) (max without (cause) (streamfit_label_problem offset 15m) == 1)
        labels:
          severity: warning
        annotations:
          summary: "Labels are not being learned. The likely cause is {{ $labels.cause }}."
          runbook: docs/runbook.md#streamfitlabelsnotlearned

      - alert: StreamfitDroppingDeadLetters
        expr: max without (name) (streamfit_condition{name="dropping_dead_letters"}) > 0
        labels:
          severity: warning
        annotations:
          summary: Rejected events are not all being kept.
          runbook: docs/runbook.md#streamfitdroppingdeadletters

      # Rejects often come in runs, so the condition need not hold all the time.
      - alert: StreamfitRejectingEvents
        expr: |
          avg_over_time(streamfit_rejected_ratio[5m])
            and ignoring (name) avg_over_time(streamfit_condition{name="rejecting"}[5m]) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of events are rejected."
          runbook: docs/runbook.md#streamfitrejectingevents

      - alert: StreamfitSplitKeys
        expr: max without (name) (streamfit_condition{name="split_keys"}) > 0
        labels:
          severity: warning
        annotations:
          summary: Some keys come in several partitions, so their events train several models.
          runbook: docs/runbook.md#streamfitsplitkeys

      - alert: StreamfitPaused
        expr: max without (name) (streamfit_condition{name="paused"}) > 0
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: "Models have been paused for six hours: {{ $value }} now."
          runbook: docs/runbook.md#streamfitpaused

      - alert: StreamfitCheckpointsFailing
        expr: max without (name) (streamfit_condition{name="unsaved"}) > 0
        labels:
          severity: critical
        annotations:
          summary: The state is not being saved.
          runbook: docs/runbook.md#streamfitcheckpointsfailing

      - alert: StreamfitNotReady
        expr: streamfit_ready == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Not ready. /readyz says why.
          runbook: docs/runbook.md#streamfitnotready

      - alert: StreamfitDown
        expr: up{job="streamfit"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot scrape streamfit.
          runbook: docs/runbook.md#streamfitdown
