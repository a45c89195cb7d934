groups:
  - name: tensord
    rules:
      - alert: TensordDown
        expr: up{job="tensord"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # Other errors, such as invalid_argument, are the client's own.
      - alert: TensordOverloaded
        expr: >
          sum by (instance) (rate(tensord_errors_total{code=~"overloaded|deadline_exceeded"}[5m]))
          / sum by (instance) (rate(tensord_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails over 1% of requests for lack of room or time."

      - alert: TensordQueueing
        expr: >
          histogram_quantile(0.99,
            sum by (instance, le) (rate(tensord_queue_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests wait over 100 ms on {{ $labels.instance }}: add cores or daemons."

      # Any error counts here: a new version of a model may refuse the inputs that clients send.
      - alert: TensordModelFailing
        expr: >
          rate(tensord_model_errors_total{model!=""}[5m])
          / rate(tensord_model_requests_total[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests for {{ $labels.model }} fail on {{ $labels.instance }}."

      # The old version is still served, but the daemon would not start again.
      - alert: TensordReloadFailed
        expr: tensord_model_files_failing > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A model's file fails to load on {{ $labels.instance }}: mend it before a restart."

      - alert: TensordMemoryNearlyFull
        expr: tensord_memory_used_bytes / tensord_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of --max-memory."

      - alert: TensordConnectionsNearlyFull
        expr: tensord_connections / tensord_connections_limit > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of --max-connections."
