# Prometheus alert rules for Accelyard's /metrics. Every replica gives the same gauges, hence max().
groups:
  - name: accelyard
    rules:
      - alert: AccelyardDown
        expr: absent(up{job="accelyard"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Accelyard server answers, so no server with an accelerator can boot.
      - alert: AccelyardBindsFail
        expr: max(accelyard_recent_bind_failures) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} binds or claims failed in 15 minutes. Run: accelyard events"
      - alert: AccelyardBindsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(accelyard_bind_seconds_bucket{kind="arq"}[10m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Binds take more than 2 seconds. Check the database.
      - alert: AccelyardPlacementBehind
        expr: max(accelyard_placement_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Placement lacks changes that are 5 minutes old. Run: accelyard host list"
      - alert: AccelyardAgentsSilent
        expr: max(accelyard_silent_hosts) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents are silent. Run: accelyard host list"
      - alert: AccelyardDevicesUnwell
        expr: max by (model, state) (accelyard_devices{state=~"unhealthy|error|replaced|conflict"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of {{ $labels.model }}. Run: accelyard device list --state {{ $labels.state }}"
      - alert: AccelyardModelExhausted
        expr: max by (platform, model) (accelyard_slots_free) == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "No {{ $labels.model }} has been free for an hour."
      - alert: AccelyardDoctorFindings
        expr: max by (kind) (accelyard_doctor_findings) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} findings of the kind {{ $labels.kind }}. Run: accelyard doctor"
      - alert: AccelyardDoctorBlind
        expr: max(accelyard_doctor_not_checked) > 0 or time() - max(accelyard_doctor_timestamp_seconds) > 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The doctor cannot check everything. Run: accelyard doctor"
