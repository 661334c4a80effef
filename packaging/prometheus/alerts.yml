# Alert rules for Tidewall. Name this file under `rule_files`, and call the scrape job `tidewall`.
groups:
  - name: tidewall
    rules:
      - alert: TidewallDown
        expr: up{job="tidewall"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: TidewallReadsFail
        expr: |
          sum without (outcome) (rate(tidewall_reads_total{outcome="failed"}[5m]))
            / sum without (outcome) (rate(tidewall_reads_total[5m])) > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reads of {{ $labels.source }} fail. `tidewall doctor` names the cause."

      - alert: TidewallReadsShed
        expr: |
          sum without (outcome) (rate(tidewall_reads_total{outcome="shed"}[5m]))
            / sum without (outcome) (rate(tidewall_reads_total[5m])) > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reads of {{ $labels.source }} get ORIGINBUSY, since its origin is at its limits."

      # A breaker lets probes through, so its state is judged over a minute.
      - alert: TidewallOriginDown
        expr: max_over_time(tidewall_origin_breaker_open[1m]) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The origin {{ $labels.origin }} keeps failing. Only cached values are served."

      - alert: TidewallSourceDown
        expr: max_over_time(tidewall_source_breaker_open[1m]) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The queries of {{ $labels.source }} keep failing. `tidewall check` tries its SQL."

      - alert: TidewallChangesNotFollowed
        expr: tidewall_stream_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The change stream of {{ $labels.source }} is lost or too far behind, so its reads go to the database."

      - alert: TidewallStreamLags
        expr: tidewall_stream_lag_seconds > 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The change stream of {{ $labels.source }} is {{ $value | humanizeDuration }} behind."

      - alert: TidewallFrequentFlushes
        expr: rate(tidewall_stream_flushes_by_cause_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Writes keep emptying {{ $labels.source }}, with the cause {{ $labels.cause }}. `tidewall check` prints the mend."

      - alert: TidewallStaleValues
        expr: increase(tidewall_source_audit_stale_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The audit found values of {{ $labels.source }} that differ from their rows."

      - alert: TidewallHiddenRows
        expr: increase(tidewall_gate_hidden_rows_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The gate of {{ $labels.source }} hid rows that exist. Follow changes, or DEL a key after each insert."

      - alert: TidewallSharedTierDown
        expr: tidewall_shared_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the shared Redis."

      # The series begins with the first such error, which `increase` alone would miss.
      - alert: TidewallOutOfMemory
        expr: |
          increase(tidewall_errors_total{code="OOM"}[5m]) > 0
            or (tidewall_errors_total{code="OOM"} unless tidewall_errors_total{code="OOM"} offset 5m)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses commands for lack of memory. Raise maxmemory, or choose a policy that evicts."

      - alert: TidewallClientsRejected
        expr: increase(tidewall_connections_rejected_total[5m]) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turns connections away."

      - alert: TidewallSnapshotsFail
        expr: tidewall_snapshot_failing == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot save its snapshot, and by default refuses writes until it can."

      - alert: TidewallFinding
        expr: tidewall_findings > 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "The doctor of {{ $labels.instance }} reports {{ $labels.kind }}. `tidewall doctor` has the evidence and the remedy."
