# Alert rules for a scrape job named `muster`. docs/monitoring.md says what to do about each.
groups:
  - name: muster
    rules:
      - alert: MusterDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Muster does not answer. Running work goes on, and nothing new starts.

      - alert: MusterCannotWrite
        expr: muster_writes_refused == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Muster cannot write its log, so it decides nothing.

      - alert: MusterNotReady
        expr: muster_ready == 0 unless muster_writes_refused == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Muster is waiting for its resource manager, or its follower process is down.

      - alert: MusterDiskFillingUp
        expr: predict_linear(muster_disk_free_bytes[6h], 24 * 3600) < 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The disk of Muster's data folder will be full within a day.

      - alert: MusterSlowCommits
        expr: histogram_quantile(0.99, rate(muster_commit_seconds_bucket[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One commit in a hundred takes over 250 ms, and every decision waits for one.

      - alert: MusterClockSkewed
        expr: abs(muster_clock_skew_seconds) >= 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The machine's clock and Muster's differ by a minute or more.

      - alert: MusterReleaseOverdue
        expr: muster_overdue_releases > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} releases have gone unacknowledged for five minutes."

      - alert: MusterApplicationSetAside
        expr: muster_set_aside_applications > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} applications are set aside after a fault in the scheduler."

      - alert: MusterImpossibleAsks
        expr: muster_impossible_asks > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} asks could not start even if all other work ended."
