# For `promtool test rules`. Samples are a minute apart, and a case without `exp_alerts` expects silence.
rule_files: [../../deploy/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="yoto", instance="api:8000"}', values: 1 0 1 1 0 0 0}
      - {series: 'yoto_redis_up{instance="api:8000"}', values: 1 0 1 1 0 0 0}
    alert_rule_test:
      - {alertname: YotoPartDown, eval_time: 1m}
      - {alertname: YotoRedisDown, eval_time: 1m}
      - alertname: YotoPartDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, job: yoto, instance: "api:8000"}
            exp_annotations: {summary: "api:8000 does not answer."}
      - alertname: YotoRedisDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, instance: "api:8000"}
            exp_annotations: {summary: "The API cannot reach Redis, so jobs are refused. Inference goes on."}

  - interval: 1m
    input_series:
      - {series: yoto_workers, values: 1 0 0 1 0x70}
      - {series: 'yoto_jobs_queued{device="cuda"}', values: 2x70}
      - {series: 'yoto_jobs_queued{device="cpu"}', values: 9x30 0 9x40}
    alert_rule_test:
      - {alertname: YotoNoWorker, eval_time: 8m}
      - {alertname: YotoQueueBacklog, eval_time: 59m}
      - alertname: YotoNoWorker
        eval_time: 9m
        exp_alerts:
          - {exp_labels: {severity: page}, exp_annotations: {summary: No worker is alive.}}
      - alertname: YotoQueueBacklog
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: ticket, device: cuda}
            exp_annotations: {summary: Jobs for device cuda have queued for an hour. Add workers.}

  # Every API reports the same counts, which must not be added up.
  - interval: 1m
    input_series:
      - {series: 'yoto_job_outcomes_total{instance="a", outcome="failed"}', values: &failed 0x30 2x9 5x10}
      - {series: 'yoto_job_outcomes_total{instance="b", outcome="failed"}', values: *failed}
      - {series: 'yoto_job_outcomes_total{instance="a", outcome="succeeded"}', values: 0+5x50}
    alert_rule_test:
      - {alertname: YotoJobsFailing, eval_time: 35m}
      - alertname: YotoJobsFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket, outcome: failed}
            exp_annotations: {summary: More than three attempts ended as failed in half an hour.}

  # Neither callers' mistakes nor a lone failure wake anyone.
  - interval: 1m
    input_series:
      - {series: 'yoto_errors_total{error="InvalidInput"}', values: 0+100x30}
      - {series: 'yoto_errors_total{error="YotoError"}', values: 0x2 1x30}
      - {series: 'yoto_errors_total{error="Unavailable"}', values: 0x14 1+1x15}
    alert_rule_test:
      - {alertname: YotoCallsFailing, eval_time: 7m}
      - {alertname: YotoCallsFailing, eval_time: 8m}
      - alertname: YotoCallsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: page, error: Unavailable}
            exp_annotations: {summary: Calls keep ending in Unavailable.}

  # Of a thousand calls a minute, twenty to one model are slow, and five to the other.
  - interval: 1m
    input_series:
      - {series: 'yoto_request_seconds_bucket{model="slow", le="0.25"}', values: 0+980x20}
      - {series: 'yoto_request_seconds_bucket{model="slow", le="0.5"}', values: 0+1000x20}
      - {series: 'yoto_request_seconds_bucket{model="slow", le="+Inf"}', values: 0+1000x20}
      - {series: 'yoto_request_seconds_bucket{model="fast", le="0.25"}', values: 0+995x20}
      - {series: 'yoto_request_seconds_bucket{model="fast", le="0.5"}', values: 0+1000x20}
      - {series: 'yoto_request_seconds_bucket{model="fast", le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: YotoSlowPredictions, eval_time: 9m}
      - alertname: YotoSlowPredictions
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: ticket, model: slow}
            exp_annotations: {summary: One call in a hundred to slow takes over 250 ms.}

  - interval: 1m
    input_series:
      - {series: 'yoto_stale_reference{ref="churn"}', values: 1 stale _ 1 1 1 1}
      - {series: 'yoto_input_drift{model="churn", version="2", input="charges"}', values: 0 0.2 0 0 0 3 3}
      - {series: 'yoto_decision_drift{model="churn", version="2", output="left"}', values: 0 0.04 0 0 0 -0.1 -0.1}
    alert_rule_test:
      - {alertname: YotoServingStale, eval_time: 4m}
      - {alertname: YotoInputDrift, eval_time: 1m}
      - {alertname: YotoDecisionDrift, eval_time: 1m}
      - alertname: YotoServingStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page, ref: churn}
            exp_annotations:
              summary: "churn is served from an earlier state: a version is damaged, or the store fails."
      - alertname: YotoInputDrift
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: ticket, model: churn, version: "2", input: charges}
            exp_annotations: {summary: "The input charges of churn is unlike its training data."}
      - alertname: YotoDecisionDrift
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: ticket, model: churn, version: "2", output: left}
            exp_annotations: {summary: "churn decides left at another rate than on its held-out rows."}

  - interval: 1m
    input_series:
      - {series: 'yoto_preset_status{model="churn", preset="safe", status="unclear"}', values: 1x12}
      - {series: 'yoto_preset_status{model="churn", preset="bold", status="unreachable"}', values: _ 1x12}
      - {series: 'yoto_logged_rows_total{model="churn", result="dropped"}', values: 0+10x12}
      - {series: 'yoto_logged_rows_total{model="sales", result="written"}', values: 0+10x12}
    alert_rule_test:
      - {alertname: YotoLogDropping, eval_time: 2m}
      - {alertname: YotoGoalNotMet, eval_time: 0m}
      - alertname: YotoGoalNotMet
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: ticket, model: churn, preset: bold, status: unreachable}
            exp_annotations: {summary: "On recent outcomes, preset bold of churn: unreachable."}
      - alertname: YotoLogDropping
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: ticket, model: churn}
            exp_annotations: {summary: "The prediction log of churn keeps dropping rows."}
