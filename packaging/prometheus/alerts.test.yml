# For `promtool test rules`.
rule_files: [alerts.yml]

tests:
  - name: a healthy server raises nothing, though it had trouble long ago
    interval: 1m
    input_series:
      - { series: 'up{job="tidewall"}', values: 1x30 }
      - { series: 'tidewall_reads_total{source="user",outcome="hit"}', values: 0+6000x30 }
      - { series: 'tidewall_reads_total{source="user",outcome="failed"}', values: 0+1x30 }
      - { series: 'tidewall_reads_total{source="idle",outcome="shed"}', values: 9x30 }
      - { series: 'tidewall_errors_total{code="OOM"}', values: 9x30 }
      - { series: 'tidewall_source_audit_stale_total{source="user"}', values: 9x30 }
      - { series: 'tidewall_stream_up{source="user"}', values: 1x30 }
      - { series: 'tidewall_origin_breaker_open{origin="shop"}', values: 1x5 0x24 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 30m, exp_samples: [] }

  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - { series: 'up{job="tidewall"}', values: 0x30 }
      - { series: 'tidewall_reads_total{source="user",outcome="hit"}', values: 0+600x30 }
      - { series: 'tidewall_reads_total{source="user",outcome="failed"}', values: 0+60x30 }
      - { series: 'tidewall_reads_total{source="user",outcome="shed"}', values: 0+60x30 }
      - { series: 'tidewall_origin_breaker_open{origin="shop"}', values: 1x30 }
      - { series: 'tidewall_source_breaker_open{source="user"}', values: 1x30 }
      - { series: 'tidewall_stream_up{source="user"}', values: 0x30 }
      - { series: 'tidewall_stream_lag_seconds{source="user"}', values: 60x30 }
      - { series: 'tidewall_stream_flushes_by_cause_total{source="user",cause="untraced"}', values: 0+60x30 }
      - { series: 'tidewall_source_audit_stale_total{source="user"}', values: 0x25 1x4 }
      - { series: 'tidewall_gate_hidden_rows_total{source="user"}', values: 0x25 1x4 }
      - { series: tidewall_shared_up, values: 0x30 }
      - { series: 'tidewall_errors_total{code="OOM"}', values: _x28 5x2 }
      - { series: tidewall_connections_rejected_total, values: 0+1x30 }
      - { series: tidewall_snapshot_failing, values: 1x30 }
      - { series: 'tidewall_findings{kind="hot-key"}', values: 1x30 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{ labels: "{}", value: 15 }]
    alert_rule_test:
      - alertname: TidewallReadsFail
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, source: user }
            exp_annotations:
              summary: 8.333% of the reads of user fail. `tidewall doctor` names the cause.
