# Each alert has an entry in docs/runbook.md. Only StreamfitDown depends on the job's name.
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
        expr: streamfit_models_above_baseline / streamfit_models > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of models do worse than predicting the mean."
          runbook: docs/runbook.md#streamfitcostabovebaseline

      # Lag is measured in seconds of work, so that one rule suits slow and fast topics.
      - alert: StreamfitLagging
        expr: |
          sum without (topic, partition) (streamfit_consumer_lag)
            / (sum without (outcome) (rate(streamfit_events_total[5m])) > 0)
            > 300
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The backlog is {{ $value | humanizeDuration }} of work."
          runbook: docs/runbook.md#streamfitlagging

      - alert: StreamfitStalled
        expr: |
          sum without (topic, partition) (streamfit_consumer_lag) > 0
            and sum without (outcome) (rate(streamfit_events_total[5m])) == 0
        for: 5m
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
        expr: increase(streamfit_dead_letters_dropped_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Rejected events are not all being kept.
          runbook: docs/runbook.md#streamfitdroppingdeadletters

      - alert: StreamfitRejectingEvents
        expr: |
          sum without (outcome) (rate(streamfit_events_total{outcome="rejected"}[5m]))
            / sum without (outcome) (rate(streamfit_events_total[5m]))
            > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of events are rejected."
          runbook: docs/runbook.md#streamfitrejectingevents

      # A split key stays split, so this looks for new events. Unlike increase(), it also sees those
      # that came before a worker's first scrape.
      - alert: StreamfitSplitKeys
        expr: |
          streamfit_outranked_events_total > 0
            unless streamfit_outranked_events_total == streamfit_outranked_events_total offset 1h
        labels:
          severity: warning
        annotations:
          summary: Some keys come in several partitions, so their events train several models.
          runbook: docs/runbook.md#streamfitsplitkeys

      - alert: StreamfitCheckpointsFailing
        expr: |
          increase(streamfit_checkpoint_failures_total[5m]) > 0
            or time() - streamfit_last_checkpoint_timestamp_seconds > 600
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
