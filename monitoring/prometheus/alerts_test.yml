# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: A healthy service raises nothing, nor does a study of an old crisis
    interval: 1m
    input_series:
      - {series: 'up{job="regimes",instance="a"}', values: 1x70}
      - {series: 'up{job="regimes",instance="b"}', values: 0x70}
      - {series: 'regimes_database_up{instance="a"}', values: 1x70}
      - {series: 'regimes_job_failures_total{kind="retrain"}', values: 3x70}
      - {series: 'regimes_jobs{kind="retrain",state="queued"}', values: 9x70}
      - {series: 'regimes_jobs{kind="retrain",state="running"}', values: 1x70}
      - {series: 'regimes_request_duration_seconds_count{status="500"}', values: 2x70}
      - {series: 'regimes_request_duration_seconds_bucket{route="/v1/models/{name}/regime",le="0.1"}', values: 0+100x70}
      - {series: 'regimes_request_duration_seconds_bucket{route="/v1/models/{name}/regime",le="+Inf"}', values: 0+100x70}
      - {series: 'regimes_status{model="old",status="historical"}', values: 1x70}
      - {series: 'regimes_stale{model="old"}', values: 0x70}
      - {series: 'regimes_input_late{model="old",input="ted"}', values: 0x70}
      - {series: 'regimes_fetch_failing{model="old"}', values: 0x59 1x10}
      - {series: 'regimes_held_candidate{model="old"}', values: 0x70}
      - {series: 'regimes_model_age_seconds{model="old"}', values: 40000000x70}
      - {series: 'regimes_out_of_range{model="old"}', values: 1x70}
      - {series: 'regimes_signal{model="old",state="stress"}', values: 1x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 65m, exp_samples: []}

  - name: Each trouble raises its own alert, once for all replicas
    interval: 1m
    input_series:
      - {series: 'up{job="regimes",instance="a"}', values: 1x70}
      - {series: 'regimes_database_up{instance="a"}', values: 0x70}
      - {series: 'regimes_job_failures_total{kind="retrain"}', values: 0x59 1x10}
      - {series: 'regimes_jobs{kind="retrain",state="queued"}', values: 9x70}
      - {series: 'regimes_jobs{kind="retrain",state="running"}', values: 0x70}
      - {series: 'regimes_request_duration_seconds_count{status="500"}', values: _x60 1x9}
      - {series: 'regimes_request_duration_seconds_bucket{route="/v1/models/{name}/regime",le="0.1"}', values: 0+90x70}
      - {series: 'regimes_request_duration_seconds_bucket{route="/v1/models/{name}/regime",le="0.5"}', values: 0+100x70}
      - {series: 'regimes_request_duration_seconds_bucket{route="/v1/models/{name}/regime",le="+Inf"}', values: 0+100x70}
      - {series: regimes_write_failures_total, values: 0x59 1x10}
      - {series: regimes_disk_free_bytes, values: 1000x70}
      - {series: 'regimes_status{model="new",status="failed"}', values: 1x70}
      - {series: 'regimes_stale{model="dax",instance="a"}', values: 1x70}
      - {series: 'regimes_stale{model="dax",instance="b"}', values: 1x70}
      - {series: 'regimes_input_late{model="spx",input="ted"}', values: 1x70}
      - {series: 'regimes_fetch_failing{model="spx"}', values: 2x70}
      - {series: regimes_webhooks_failing, values: 1x70}
      - {series: 'regimes_held_candidate{model="spx"}', values: 1x70}
      - {series: 'regimes_model_age_seconds{model="spx"}', values: 40000000x70}
      - {series: 'regimes_out_of_range{model="spx"}', values: 1x70}
      - {series: 'regimes_monitoring_alert{model="spx",test="high_volatility"}', values: 1x70}
      - {series: 'regimes_monitoring_alert{model="dax"}', values: 0x70}
      - {series: 'regimes_signal_level{model="spx"}', values: 1x70}
      - {series: 'regimes_signal_level{model="dax"}', values: 0.5x70}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="RegimesDatabaseDown"}', value: 1}
          - {labels: '{alertname="RegimesWritesFailing"}', value: 1}
          - {labels: '{alertname="RegimesDiskAlmostFull"}', value: 1}
          - {labels: '{alertname="RegimesJobFailed"}', value: 1}
          - {labels: '{alertname="RegimesJobsStuck"}', value: 1}
          - {labels: '{alertname="RegimesSlowAnswers"}', value: 1}
          - {labels: '{alertname="RegimesInternalErrors"}', value: 1}
          - {labels: '{alertname="RegimesStale",model="dax"}', value: 1}
          - {labels: '{alertname="RegimesNoAnswer",model="new"}', value: 1}
          - {labels: '{alertname="RegimesInputLate",model="spx"}', value: 1}
          - {labels: '{alertname="RegimesFetchFailing",model="spx"}', value: 1}
          - {labels: '{alertname="RegimesHeldCandidate",model="spx"}', value: 1}
          - {labels: '{alertname="RegimesModelOld",model="spx"}', value: 1}
          - {labels: '{alertname="RegimesOutOfRange",model="spx"}', value: 1}
          - {labels: '{alertname="RegimesForecastsRejected",model="spx"}', value: 1}
          - {labels: '{alertname="RegimesStress",model="spx"}', value: 1}
          - {labels: '{alertname="RegimesWebhookFailing"}', value: 1}

  - name: The last replica going down is an alert after a minute
    interval: 1m
    input_series:
      - {series: 'up{job="regimes",instance="a"}', values: 1 1 0 0 0}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="RegimesDown"}', value: 1}
