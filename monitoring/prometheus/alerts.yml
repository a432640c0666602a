# Every replica reports every model, so rules about a model take the worst of them and fire once.
groups:
  - name: regimes-service
    rules:
      - alert: RegimesDown
        expr: absent(up{job="regimes"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, or its key is wrong. No other alert can fire meanwhile.
      - alert: RegimesDatabaseDown
        expr: regimes_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} serves from memory and refuses writes."
      - alert: RegimesWritesFailing
        expr: increase(regimes_write_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The database refuses the writes of {{ $labels.instance }}. Is its disk full?"
      - alert: RegimesDiskAlmostFull
        expr: regimes_disk_free_bytes < 2^30
        labels: {severity: warning}
        annotations:
          summary: "The database of {{ $labels.instance }} has under 1 GiB of free space."
      - alert: RegimesJobFailed
        expr: max by (kind) (increase(regimes_job_failures_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} job failed. See `regimes jobs`."
      - alert: RegimesJobsStuck
        expr: max(regimes_jobs{state="queued"}) > 0 and max(max_over_time(regimes_jobs{state="running"}[10m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Jobs wait and none runs. Is a worker up?
      - alert: RegimesSlowAnswers
        expr: >-
          histogram_quantile(0.99, sum by (le) (
            rate(regimes_request_duration_seconds_bucket{route="/v1/models/{name}/regime"}[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of answers take over 100 ms.
      - alert: RegimesInternalErrors
        # A status has no series until it first occurs, and `increase` does not see that first step.
        expr: >-
          count(increase(regimes_request_duration_seconds_count{status="500"}[10m]) > 0 or (
            regimes_request_duration_seconds_count{status="500"}
            unless regimes_request_duration_seconds_count{status="500"} offset 10m
          ))
        labels: {severity: warning}
        annotations:
          summary: A request ended in an unexpected error. The log has it.

  - name: regimes-models
    rules:
      - alert: RegimesStale
        expr: max by (model) (regimes_stale) == 1
        labels: {severity: critical}
        annotations:
          summary: "The prices of {{ $labels.model }} are overdue, so it gives no answer."
      - alert: RegimesNoAnswer
        expr: max by (model, status) (regimes_status{status=~"failed|corrupt"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has no version to serve: {{ $labels.status }}."
      - alert: RegimesInputLate
        expr: max by (model, input) (regimes_input_late) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} answers without {{ $labels.input }}, which is late."
      - alert: RegimesFetchFailing
        expr: max by (model) (regimes_fetch_failing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A provider keeps failing for {{ $labels.model }}. See `regimes status`."
      - alert: RegimesWebhookFailing
        expr: max(regimes_webhooks_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A webhook's events are not arriving. See `regimes webhooks list`."
      - alert: RegimesHeldCandidate
        expr: max by (model) (regimes_held_candidate) == 1
        labels: {severity: warning}
        annotations:
          summary: "A retrain of {{ $labels.model }} waits for a decision. See `regimes versions`."
      - alert: RegimesModelOld
        expr: max by (model) (regimes_model_age_seconds) > 400 * 86400 unless on (model) regimes_status{status="historical"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} was fitted more than 400 days ago."
      - alert: RegimesOutOfRange
        expr: max by (model) (regimes_out_of_range) == 1 unless on (model) regimes_status{status="historical"}
        labels: {severity: warning}
        annotations:
          summary: "Recent data is far outside what {{ $labels.model }} was fitted on."
      - alert: RegimesForecastsRejected
        expr: max by (model, test) (regimes_monitoring_alert) == 1
        labels: {severity: warning}
        annotations:
          summary: "The published forecasts of {{ $labels.model }} fail the {{ $labels.test }} test. See `regimes monitor`."
      - alert: RegimesStress
        expr: max by (model) (regimes_signal_level) == 1 unless on (model) regimes_status{status="historical"}
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }} signals its worst regime."
