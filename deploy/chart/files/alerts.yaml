groups:
  - name: lastcall
    rules:
      - alert: LastcallDown
        expr: absent(lastcall_queue_depth)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica is reporting, so meshed Jobs do not complete. Run kubectl lastcall check.
      - alert: LastcallPodsOverdue
        expr: max by (reason) (lastcall_pods_overdue) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} finished pods cannot end ({{ $labels.reason }}). Run kubectl lastcall status -A."
      - alert: LastcallPodsSuspected
        expr: max(lastcall_pods_suspected) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "{{ $value }} pods may hang on a sidecar that nobody has named. Run kubectl lastcall status -A."
      - alert: LastcallCertificateExpiring
        expr: min(lastcall_certificate_expiry_timestamp_seconds) - time() < 7 * 24 * 3600
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The webhook's certificate expires within a week. Run kubectl lastcall check.
      - alert: LastcallKeysDamaged
        expr: max(lastcall_keys_damaged) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The signing keys cannot be read. Do not restart the controlplane; run kubectl lastcall check.
