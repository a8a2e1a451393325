# For `promtool test rules`.
rule_files: [chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: the last replica goes away
    interval: 1m
    input_series:
      - {series: 'lastcall_queue_depth{pod="a"}', values: 0x5 stale}
      - {series: 'lastcall_queue_depth{pod="b"}', values: 0x20 stale}
    alert_rule_test:
      - {alertname: LastcallDown, eval_time: 20m}
      - alertname: LastcallDown
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica is reporting, so meshed Jobs do not complete. Run kubectl lastcall check.

  - name: both replicas see the same stuck pods
    interval: 1m
    input_series:
      - {series: 'lastcall_pods_overdue{pod="a",reason="NoInitd"}', values: 3x20}
      - {series: 'lastcall_pods_overdue{pod="b",reason="NoInitd"}', values: 3x20}
      - {series: 'lastcall_pods_overdue{pod="a",reason="Refused"}', values: 1x4 0x15}
    alert_rule_test:
      - {alertname: LastcallPodsOverdue, eval_time: 9m}
      - alertname: LastcallPodsOverdue
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, reason: NoInitd}
            exp_annotations:
              summary: 3 finished pods cannot end (NoInitd). Run kubectl lastcall status -A.

  - name: pods wait for a server that nobody has named
    interval: 1m
    input_series:
      - {series: 'lastcall_pods_suspected{pod="a"}', values: 2x70}
      - {series: 'lastcall_pods_suspected{pod="b"}', values: 2x70}
    alert_rule_test:
      - {alertname: LastcallPodsSuspected, eval_time: 55m}
      - alertname: LastcallPodsSuspected
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: 2 pods may hang on a sidecar that nobody has named. Run kubectl lastcall status -A.

  - name: the certificate is not renewed
    interval: 1m
    input_series: # a week and an hour
      - {series: lastcall_certificate_expiry_timestamp_seconds, values: 608400x130}
    alert_rule_test:
      - {alertname: LastcallCertificateExpiring, eval_time: 110m}
      - alertname: LastcallCertificateExpiring
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The webhook's certificate expires within a week. Run kubectl lastcall check.

  - name: the Secret is damaged
    interval: 1m
    input_series:
      - {series: lastcall_keys_damaged, values: 0x4 1x5}
    alert_rule_test:
      - {alertname: LastcallKeysDamaged, eval_time: 4m}
      - alertname: LastcallKeysDamaged
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The signing keys cannot be read. Do not restart the controlplane; run kubectl lastcall check.
