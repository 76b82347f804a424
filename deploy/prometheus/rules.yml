# Alerts for Terrace. Each cluster is one job, whose name begins with "terrace". See docs/alerts.md.
groups:
  - name: terrace-disks
    rules:
      - alert: TerraceDiskFilling
        expr: max by (job, node) (terrace_usage_disk_fill_ratio) > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The bookie of node {{ $labels.node }} is {{ $value | humanizePercentage }} full."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracediskfilling

      - alert: TerraceDiskNearlyFull
        expr: max by (job, node) (terrace_usage_disk_fill_ratio) > 0.9
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The bookie of node {{ $labels.node }} is {{ $value | humanizePercentage }} full."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracedisknearlyfull

      - alert: TerraceDiskFullSoon
        expr: |
          max by (job, node) (
            terrace_usage_disk_fill_ratio > 0.5
            and predict_linear(terrace_usage_disk_fill_ratio[1h], 4 * 3600) > 1
          )
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "At this rate the bookie of node {{ $labels.node }} is full within four hours."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracediskfullsoon

      - alert: TerraceBookieReadOnly
        expr: terrace_bookie_read_only == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The bookie at {{ $labels.instance }} takes no writes."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracebookiereadonly

      - alert: TerraceFsyncSlow
        expr: |
          histogram_quantile(0.99, sum by (job, instance, le) (
            rate(terrace_bookie_disk_write_seconds_bucket{path=~"journal|direct"}[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of a write and its sync at {{ $labels.instance }} is {{ $value | humanizeDuration }}."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracefsyncslow

  - name: terrace-namespaces
    rules:
      - alert: TerraceQuotaNearlyUsed
        expr: |
          max by (job, tenant, namespace, quota) (
            terrace_usage_quota_used / terrace_usage_quota_limit
          ) >= 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}{{ with $labels.namespace }}/{{ . }}{{ end }} uses {{ $value | humanizePercentage }} of {{ $labels.quota }}."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracequotanearlyused

      - alert: TerraceNamespaceBlocked
        expr: max by (job, tenant, namespace) (terrace_usage_state{state=~"held|rejected"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The producers of {{ $labels.tenant }}/{{ $labels.namespace }} are held or rejected."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracenamespaceblocked

      - alert: TerraceBacklogGrowing
        expr: |
          max by (job, tenant, namespace) (
            terrace_usage_quota_used{quota="quota.backlog", namespace!=""} > 2 ^ 30
            and deriv(terrace_usage_quota_used{quota="quota.backlog"}[15m]) > 0
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.tenant }}/{{ $labels.namespace }} is {{ $value | humanize1024 }}B, and growing."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracebackloggrowing

  - name: terrace-copies
    rules:
      - alert: TerraceUnderReplicated
        expr: max by (job) (terrace_ledgers_under_replicated) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} ledgers have too few copies."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terraceunderreplicated

      - alert: TerraceLedgersDamaged
        expr: terrace_bookie_damaged_ledgers > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The bookie at {{ $labels.instance }} has damage that repair has not mended."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terraceledgersdamaged

      - alert: TerraceOffloadLagging
        expr: max by (job, store) (terrace_partition_offload_lag_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Offload to the store {{ $labels.store }} is {{ $value | humanizeDuration }} behind."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terraceoffloadlagging

      - alert: TerraceReplicationLagging
        expr: max by (job, tenant, namespace, remote) (terrace_geo_backlog_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Replication of {{ $labels.tenant }}/{{ $labels.namespace }} to {{ $labels.remote }} is {{ $value | humanizeDuration }} behind."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracereplicationlagging

      - alert: TerraceReplicationDown
        expr: sum by (job, remote) (terrace_geo_link_down) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} namespaces cannot replicate with {{ $labels.remote }}."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracereplicationdown

  - name: terrace-cluster
    rules:
      - alert: TerraceMetaUnavailable
        expr: terrace_meta_available == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "etcd does not answer the node at {{ $labels.instance }}."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracemetaunavailable

      - alert: TerraceMetaSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(terrace_meta_commit_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of a commit to etcd is {{ $value | humanizeDuration }}."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracemetaslow

      - alert: TerraceMetaNearlyFull
        expr: terrace_meta_size_bytes / terrace_meta_quota_bytes > 0.8
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The etcd member at {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracemetanearlyfull

      - alert: TerraceNodeDown
        expr: up{job=~"terrace.*"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The node at {{ $labels.instance }} cannot be scraped."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracenodedown

      - alert: TerracePartitionsStranded
        expr: max by (job) (terrace_cluster_stranded_partitions) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no broker."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracepartitionsstranded

      - alert: TerraceCertificateExpiring
        expr: terrace_certs_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} at {{ $labels.instance }} expires within 14 days."
          runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracecertificateexpiring
