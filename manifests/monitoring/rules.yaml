# A Prometheus rule file. Each alert has an entry in docs/runbook.md. Every replica exports the same facts, hence `max`.
groups:
  - name: lowtide
    rules:
      - alert: LowtideRunFailed
        expr: >-
          max by (namespace, result, reason)
          (lowtide_last_run_result{result!="Succeeded"} or lowtide_last_run_result{reason="DamageFound"})
        # Time for the Job's own retry.
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The last registry cleanup needs attention: {{ $labels.result }} {{ $labels.reason }}"
      - alert: LowtideRunMissed
        expr: time() - max by (namespace) (lowtide_run_due_timestamp_seconds) > 30 * 60
        labels: {severity: warning}
        annotations:
          summary: A scheduled registry cleanup has not started.
      - alert: LowtideWindowTooLong
        # The default gc.drainTimeout, and half as much again.
        expr: max by (namespace) (lowtide_window_seconds) > 45 * 60
        labels: {severity: warning}
        annotations:
          summary: New image work has been postponed for over 45 minutes.
      - alert: LowtideStorageNearlyFull
        expr: >-
          max by (namespace)
          (lowtide_storage_used_bytes / (lowtide_storage_used_bytes + lowtide_storage_available_bytes)) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The registry's volume was over 85% full after the last cleanup.
      - alert: LowtideCertificateExpiring
        expr: min by (namespace, certificate) (lowtide_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook's {{ $labels.certificate }} certificate ends within 30 days and has not been renewed.
      - alert: LowtideDatasetsFailing
        expr: >-
          max by (namespace) (lowtide_datasets_failing) > 0 or max by (namespace) (lowtide_datasets_controller_up) == 0
        # Time for several retries.
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Datasets have been failing for 30 minutes, or their controller is not at work.
