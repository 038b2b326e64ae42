# For `promtool test rules`. Time starts at 0. Pods a and b are the two replicas.
rule_files: [../../../manifests/monitoring/rules.yaml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'lowtide_last_run_result{result="Succeeded"}', values: 1x60}
      - {series: lowtide_run_due_timestamp_seconds, values: 1900x60}
      - {series: lowtide_window_seconds, values: 2600x60}
      - {series: lowtide_storage_used_bytes, values: 84x60}
      - {series: lowtide_storage_available_bytes, values: 16x60}
      - {series: lowtide_certificate_expiry_timestamp_seconds, values: 2600000x60}
      - {series: lowtide_datasets_failing, values: 1x20 0x40}
      - {series: 'lowtide_datasets_controller_up{pod="a"}', values: 1x60}
      - {series: 'lowtide_datasets_controller_up{pod="b"}', values: 0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 1h, exp_samples: []}
  - name: each fires once, for two replicas
    interval: 1m
    input_series:
      - {series: 'lowtide_last_run_result{pod="a",result="Refused",reason="DrainTimeout"}', values: 1x60}
      - {series: 'lowtide_last_run_result{pod="b",result="Refused",reason="DrainTimeout"}', values: 1x60}
      - {series: 'lowtide_run_due_timestamp_seconds{pod="a"}', values: 600x60}
      - {series: 'lowtide_run_due_timestamp_seconds{pod="b"}', values: 600x60}
      - {series: 'lowtide_window_seconds{pod="a"}', values: 0+60x60}
      - {series: 'lowtide_window_seconds{pod="b"}', values: 0+1x60}
      - {series: 'lowtide_storage_used_bytes{pod="a"}', values: 86x60}
      - {series: 'lowtide_storage_available_bytes{pod="a"}', values: 14x60}
      - {series: 'lowtide_certificate_expiry_timestamp_seconds{pod="a",certificate="leaf"}', values: 2500000x60}
      - {series: 'lowtide_certificate_expiry_timestamp_seconds{pod="b",certificate="leaf"}', values: 9000000x60}
      - {series: 'lowtide_datasets_failing{pod="a"}', values: 2x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="LowtideRunFailed"}', value: 1}
          - {labels: '{alertname="LowtideRunMissed"}', value: 1}
          - {labels: '{alertname="LowtideWindowTooLong"}', value: 1}
          - {labels: '{alertname="LowtideStorageNearlyFull"}', value: 1}
          - {labels: '{alertname="LowtideCertificateExpiring"}', value: 1}
          - {labels: '{alertname="LowtideDatasetsFailing"}', value: 1}
  - name: damage counts as a failure, until a clean run
    interval: 1m
    input_series:
      - {series: 'lowtide_last_run_result{result="Succeeded",reason="DamageFound"}', values: 1x20 stale}
      - {series: 'lowtide_last_run_result{result="Succeeded"}', values: _x21 1x20}
    alert_rule_test:
      - alertname: LowtideRunFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, result: Succeeded, reason: DamageFound}
            exp_annotations: {summary: "The last registry cleanup needs attention: Succeeded DamageFound"}
      - {alertname: LowtideRunFailed, eval_time: 25m, exp_alerts: []}
