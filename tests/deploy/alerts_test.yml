# For `promtool test rules`: every alert fires for the instance "sick", and none for "well".
rule_files:
  - ../../deploy/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tensord", instance="sick"}', values: 0x20}
      - {series: 'tensord_requests_total{instance="sick", method="pad"}', values: 0+1000x20}
      - {series: 'tensord_errors_total{instance="sick", code="overloaded"}', values: 0+20x20}
      - {series: 'tensord_queue_seconds_bucket{instance="sick", le="0.1"}', values: 0+900x20}
      - {series: 'tensord_queue_seconds_bucket{instance="sick", le="1"}', values: 0+1000x20}
      - {series: 'tensord_queue_seconds_bucket{instance="sick", le="+Inf"}', values: 0+1000x20}
      - {series: 'tensord_model_requests_total{instance="sick", model="means"}', values: 0+100x20}
      - {series: 'tensord_model_errors_total{instance="sick", model="means"}', values: 0+6x20}
      - {series: 'tensord_model_files_failing{instance="sick"}', values: 1x20}
      - {series: 'tensord_memory_used_bytes{instance="sick"}', values: 95x20}
      - {series: 'tensord_memory_limit_bytes{instance="sick"}', values: 100x20}
      - {series: 'tensord_connections{instance="sick"}', values: 95x20}
      - {series: 'tensord_connections_limit{instance="sick"}', values: 100x20}

      - {series: 'up{job="tensord", instance="well"}', values: 1x20}
      - {series: 'tensord_requests_total{instance="well", method="pad"}', values: 0+1000x20}
      - {series: 'tensord_errors_total{instance="well", code="overloaded"}', values: 0+5x20}
      - {series: 'tensord_errors_total{instance="well", code="not_found"}', values: 0+500x20}
      - {series: 'tensord_queue_seconds_bucket{instance="well", le="0.1"}', values: 0+995x20}
      - {series: 'tensord_queue_seconds_bucket{instance="well", le="1"}', values: 0+1000x20}
      - {series: 'tensord_queue_seconds_bucket{instance="well", le="+Inf"}', values: 0+1000x20}
      - {series: 'tensord_model_requests_total{instance="well", model="means"}', values: 0+100x20}
      - {series: 'tensord_model_errors_total{instance="well", model="means"}', values: 0+4x20}
      - {series: 'tensord_model_requests_total{instance="well", model=""}', values: 0+100x20}
      - {series: 'tensord_model_errors_total{instance="well", model=""}', values: 0+50x20}
      - {series: 'tensord_model_files_failing{instance="well"}', values: 0x20}
      - {series: 'tensord_memory_used_bytes{instance="well"}', values: 85x20}
      - {series: 'tensord_memory_limit_bytes{instance="well"}', values: 100x20}
      - {series: 'tensord_connections{instance="well"}', values: 85x20}
      - {series: 'tensord_connections_limit{instance="well"}', values: 100x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{instance="sick"}', value: 7}
