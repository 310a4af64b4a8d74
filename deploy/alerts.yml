groups:
  - name: yoto
    rules:
      - alert: YotoPartDown
        expr: up{job="yoto"} == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer."}

      - alert: YotoRedisDown
        expr: yoto_redis_up == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "The API cannot reach Redis, so jobs are refused. Inference goes on."}

      - alert: YotoNoWorker
        expr: max(yoto_workers) == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "No worker is alive."}

      - alert: YotoQueueBacklog
        expr: max by (device) (yoto_jobs_queued) > 0
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "Jobs for device {{ $labels.device }} have queued for an hour. Add workers."}

      - alert: YotoJobsFailing
        expr: max by (outcome) (increase(yoto_job_outcomes_total{outcome=~"failed|requeued"}[30m])) > 3
        labels: {severity: ticket}
        annotations: {summary: "More than three attempts ended as {{ $labels.outcome }} in half an hour."}

      - alert: YotoCallsFailing
        expr: sum by (error) (rate(yoto_errors_total{error=~"YotoError|Unreadable|Unavailable|Overloaded"}[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Calls keep ending in {{ $labels.error }}."}

      - alert: YotoSlowPredictions
        expr: histogram_quantile(0.99, sum by (model, le) (rate(yoto_request_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "One call in a hundred to {{ $labels.model }} takes over 250 ms."}

      - alert: YotoServingStale
        expr: max by (ref) (yoto_stale_reference) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.ref }} is served from an earlier state: a version is damaged, or the store fails."

      - alert: YotoInputDrift
        expr: max by (model, version, input) (yoto_input_drift) > 0.25
        labels: {severity: ticket}
        annotations: {summary: "The input {{ $labels.input }} of {{ $labels.model }} is unlike its training data."}

      - alert: YotoDecisionDrift
        expr: max by (model, version, output) (abs(yoto_decision_drift)) > 0.05
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.model }} decides {{ $labels.output }} at another rate than on its held-out rows."

      - alert: YotoGoalNotMet
        expr: max by (model, preset, status) (yoto_preset_status{status=~"fails|unreachable"}) > 0
        labels: {severity: ticket}
        annotations:
          summary: "On recent outcomes, preset {{ $labels.preset }} of {{ $labels.model }}: {{ $labels.status }}."

      - alert: YotoLogDropping
        expr: sum by (model) (rate(yoto_logged_rows_total{result="dropped"}[5m])) > 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The prediction log of {{ $labels.model }} keeps dropping rows."}
