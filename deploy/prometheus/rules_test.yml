# promtool test rules rules_test.yml
# Each alert is quiet at first, then fires for the series that is past its threshold, and for no other.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'terrace_usage_disk_fill_ratio{job="terrace",instance="a",node="1"}', values: 0.75x30}
      - {series: 'terrace_usage_disk_fill_ratio{job="terrace",instance="b",node="1"}', values: 0.75x30}
      - {series: 'terrace_usage_disk_fill_ratio{job="terrace",instance="a",node="2"}', values: 0.69x30}
    alert_rule_test:
      - {alertname: TerraceDiskFilling, eval_time: 9m}
      - alertname: TerraceDiskFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: terrace, node: "1"}
            exp_annotations:
              summary: The bookie of node 1 is 75% full.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracediskfilling

  - interval: 1m
    input_series:
      - {series: 'terrace_usage_disk_fill_ratio{job="terrace",instance="a",node="1"}', values: 0.95x30}
      - {series: 'terrace_usage_disk_fill_ratio{job="terrace",instance="a",node="2"}', values: 0.89x30}
    alert_rule_test:
      - {alertname: TerraceDiskNearlyFull, eval_time: 1m}
      - alertname: TerraceDiskNearlyFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace, node: "1"}
            exp_annotations:
              summary: The bookie of node 1 is 95% full.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracedisknearlyfull

  - interval: 1m
    input_series:
      # The local store has node 1's space, so its ledgers are small. Node 2 fills slowly, and node 3 is nearly empty.
      - {series: 'terrace_bookie_free_bytes{job="terrace",instance="a"}', values: 1000-10x60}
      - {series: 'terrace_bookie_used_bytes{job="terrace",instance="a"}', values: 10x60}
      - {series: 'terrace_usage_disk_fill_ratio{job="terrace",instance="a",node="1"}', values: 0.66+0.0034x60}
      - {series: 'terrace_usage_disk_fill_ratio{job="terrace",instance="b",node="1"}', values: 0.66+0.0034x60}
      - {series: 'terrace_usage_disk_fill_ratio{job="terrace",instance="a",node="2"}', values: 0.66+0.00034x60}
      - {series: 'terrace_usage_disk_fill_ratio{job="terrace",instance="a",node="3"}', values: 0+0.01x60}
    alert_rule_test:
      - {alertname: TerraceDiskFullSoon, eval_time: 10m}
      - alertname: TerraceDiskFullSoon
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace, node: "1"}
            exp_annotations:
              summary: At this rate the bookie of node 1 is full within four hours.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracediskfullsoon

  - interval: 1m
    input_series:
      - {series: 'terrace_bookie_read_only{job="terrace",instance="a"}', values: 1x10}
      - {series: 'terrace_bookie_read_only{job="terrace",instance="b"}', values: 0x10}
    alert_rule_test:
      - {alertname: TerraceBookieReadOnly, eval_time: 1m}
      - alertname: TerraceBookieReadOnly
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace, instance: a}
            exp_annotations:
              summary: The bookie at a takes no writes.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracebookiereadonly

  - interval: 1m
    input_series:
      - {series: 'terrace_bookie_disk_write_seconds_bucket{job="terrace",instance="a",path="journal",le="0.01"}', values: 0+0x300}
      - {series: 'terrace_bookie_disk_write_seconds_bucket{job="terrace",instance="a",path="journal",le="2.0"}', values: 0+100x300}
      - {series: 'terrace_bookie_disk_write_seconds_bucket{job="terrace",instance="a",path="journal",le="+Inf"}', values: 0+100x300}
      - {series: 'terrace_bookie_disk_write_seconds_bucket{job="terrace",instance="b",path="journal",le="0.01"}', values: 0+100x300}
      - {series: 'terrace_bookie_disk_write_seconds_bucket{job="terrace",instance="b",path="journal",le="2.0"}', values: 0+100x300}
      - {series: 'terrace_bookie_disk_write_seconds_bucket{job="terrace",instance="b",path="journal",le="+Inf"}', values: 0+100x300}
      - {series: 'terrace_bookie_disk_write_seconds_bucket{job="terrace",instance="b",path="flush",le="0.01"}', values: 0+0x300}
      - {series: 'terrace_bookie_disk_write_seconds_bucket{job="terrace",instance="b",path="flush",le="2.0"}', values: 0+100x300}
      - {series: 'terrace_bookie_disk_write_seconds_bucket{job="terrace",instance="b",path="flush",le="+Inf"}', values: 0+100x300}
    alert_rule_test:
      - {alertname: TerraceFsyncSlow, eval_time: 9m}
      - alertname: TerraceFsyncSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: terrace, instance: a}
            exp_annotations:
              summary: The p99 of a write and its sync at a is 1.98s.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracefsyncslow

  - interval: 1m
    input_series:
      - {series: 'terrace_usage_quota_used{job="terrace",instance="a",tenant="acme",namespace="prod",quota="quota.hot-storage"}', values: 80x30}
      - {series: 'terrace_usage_quota_used{job="terrace",instance="a",tenant="acme",namespace="test",quota="quota.hot-storage"}', values: 79x30}
      - {series: 'terrace_usage_quota_used{job="terrace",instance="b",tenant="acme",namespace="prod",quota="quota.hot-storage"}', values: 80x30}
      - {series: 'terrace_usage_quota_used{job="terrace",instance="b",tenant="acme",namespace="test",quota="quota.hot-storage"}', values: 79x30}
      - {series: 'terrace_usage_quota_limit{job="terrace",instance="a",tenant="acme",namespace="prod",quota="quota.hot-storage"}', values: 100x30}
      - {series: 'terrace_usage_quota_limit{job="terrace",instance="a",tenant="acme",namespace="test",quota="quota.hot-storage"}', values: 100x30}
      - {series: 'terrace_usage_quota_limit{job="terrace",instance="b",tenant="acme",namespace="prod",quota="quota.hot-storage"}', values: 100x30}
      - {series: 'terrace_usage_quota_limit{job="terrace",instance="b",tenant="acme",namespace="test",quota="quota.hot-storage"}', values: 100x30}
      - {series: 'terrace_usage_quota_used{job="terrace",instance="a",tenant="acme",namespace="prod",quota="quota.storage"}', values: 9000x30}
    alert_rule_test:
      - {alertname: TerraceQuotaNearlyUsed, eval_time: 9m}
      - alertname: TerraceQuotaNearlyUsed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: terrace, tenant: acme, namespace: prod, quota: quota.hot-storage}
            exp_annotations:
              summary: acme/prod uses 80% of quota.hot-storage.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracequotanearlyused

  - interval: 1m
    input_series:
      - {series: 'terrace_usage_state{job="terrace",tenant="acme",namespace="prod",state="held"}', values: 1 1 1 stale}
      - {series: 'terrace_usage_state{job="terrace",tenant="acme",namespace="prod",state="rejected"}', values: _ _ _ 1x10}
      - {series: 'terrace_usage_state{job="terrace",tenant="acme",namespace="test",state="paused"}', values: 1x10}
    alert_rule_test:
      - {alertname: TerraceNamespaceBlocked, eval_time: 4m}
      - alertname: TerraceNamespaceBlocked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace, tenant: acme, namespace: prod}
            exp_annotations:
              summary: The producers of acme/prod are held or rejected.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracenamespaceblocked

  - interval: 1m
    input_series:
      - {series: 'terrace_usage_quota_used{job="terrace",tenant="acme",namespace="prod",quota="quota.backlog"}', values: 1073741824+26843545.6x60}
      - {series: 'terrace_usage_quota_used{job="terrace",tenant="acme",namespace="test",quota="quota.backlog"}', values: 9000000000-1000000x60}
      - {series: 'terrace_usage_quota_used{job="terrace",tenant="acme",namespace="small",quota="quota.backlog"}', values: 1+1000x60}
      - {series: 'terrace_usage_quota_used{job="terrace",tenant="acme",quota="quota.backlog"}', values: 1073741824+26843545x60}
    alert_rule_test:
      - {alertname: TerraceBacklogGrowing, eval_time: 29m}
      - alertname: TerraceBacklogGrowing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: terrace, tenant: acme, namespace: prod}
            exp_annotations:
              summary: The backlog of acme/prod is 2GiB, and growing.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracebackloggrowing

  - interval: 1m
    input_series:
      - {series: 'terrace_ledgers_under_replicated{job="terrace",instance="a"}', values: 7x7 0x30}
      - {series: 'terrace_ledgers_under_replicated{job="terrace",instance="b"}', values: 0x7 7x30}
    alert_rule_test:
      - {alertname: TerraceUnderReplicated, eval_time: 14m}
      - alertname: TerraceUnderReplicated
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace}
            exp_annotations:
              summary: 7 ledgers have too few copies.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terraceunderreplicated

  - interval: 1m
    input_series:
      - {series: 'terrace_bookie_damaged_ledgers{job="terrace",instance="a"}', values: 2x30}
      - {series: 'terrace_bookie_damaged_ledgers{job="terrace",instance="b"}', values: 2x5 0x25}
    alert_rule_test:
      - {alertname: TerraceLedgersDamaged, eval_time: 14m}
      - alertname: TerraceLedgersDamaged
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: terrace, instance: a}
            exp_annotations:
              summary: The bookie at a has damage that repair has not mended.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terraceledgersdamaged

  - interval: 1m
    input_series:
      - {series: 'terrace_partition_offload_lag_seconds{job="terrace",store="cold"}', values: 0+60x60}
      - {series: 'terrace_partition_offload_lag_seconds{job="terrace",store="warm"}', values: 800x60}
    alert_rule_test:
      - {alertname: TerraceOffloadLagging, eval_time: 30m}
      - alertname: TerraceOffloadLagging
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, job: terrace, store: cold}
            exp_annotations:
              summary: Offload to the store cold is 32m 0s behind.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terraceoffloadlagging

  - interval: 1m
    input_series:
      - {series: 'terrace_geo_backlog_seconds{job="terrace",tenant="acme",namespace="prod",remote="us"}', values: 0+60x30}
      - {series: 'terrace_geo_backlog_seconds{job="terrace",tenant="acme",namespace="prod",remote="ap"}', values: 290x30}
    alert_rule_test:
      - {alertname: TerraceReplicationLagging, eval_time: 15m}
      - alertname: TerraceReplicationLagging
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: terrace, tenant: acme, namespace: prod, remote: us}
            exp_annotations:
              summary: Replication of acme/prod to us is 17m 0s behind.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracereplicationlagging

  - interval: 1m
    input_series:
      - {series: 'terrace_geo_link_down{job="terrace",tenant="acme",namespace="prod",remote="us"}', values: 1x20}
      - {series: 'terrace_geo_link_down{job="terrace",tenant="acme",namespace="test",remote="us"}', values: 1x20}
      - {series: 'terrace_geo_link_down{job="terrace",tenant="acme",namespace="prod",remote="ap"}', values: 0x20}
    alert_rule_test:
      - {alertname: TerraceReplicationDown, eval_time: 9m}
      - alertname: TerraceReplicationDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace, remote: us}
            exp_annotations:
              summary: 2 namespaces cannot replicate with us.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracereplicationdown

  - interval: 1m
    input_series:
      - {series: 'terrace_meta_available{job="terrace",instance="a"}', values: 1 0x10}
      - {series: 'terrace_meta_available{job="terrace",instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: TerraceMetaUnavailable, eval_time: 1m}
      - alertname: TerraceMetaUnavailable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace, instance: a}
            exp_annotations:
              summary: etcd does not answer the node at a.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracemetaunavailable

  - interval: 1m
    input_series:
      - {series: 'terrace_meta_commit_seconds_bucket{job="terrace",instance="a",le="0.01"}', values: 0+0x300}
      - {series: 'terrace_meta_commit_seconds_bucket{job="terrace",instance="a",le="2.0"}', values: 0+100x300}
      - {series: 'terrace_meta_commit_seconds_bucket{job="terrace",instance="a",le="+Inf"}', values: 0+100x300}
      - {series: 'terrace_meta_commit_seconds_bucket{job="terrace-eu",instance="b",le="0.01"}', values: 0+100x300}
      - {series: 'terrace_meta_commit_seconds_bucket{job="terrace-eu",instance="b",le="2.0"}', values: 0+100x300}
      - {series: 'terrace_meta_commit_seconds_bucket{job="terrace-eu",instance="b",le="+Inf"}', values: 0+100x300}
    alert_rule_test:
      - {alertname: TerraceMetaSlow, eval_time: 9m}
      - alertname: TerraceMetaSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: terrace}
            exp_annotations:
              summary: The p99 of a commit to etcd is 1.98s.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracemetaslow

  - interval: 1m
    input_series:
      - {series: 'terrace_meta_size_bytes{job="terrace",instance="a"}', values: 85x20}
      - {series: 'terrace_meta_size_bytes{job="terrace",instance="b"}', values: 79x20}
      - {series: 'terrace_meta_quota_bytes{job="terrace",instance="a"}', values: 100x20}
      - {series: 'terrace_meta_quota_bytes{job="terrace",instance="b"}', values: 100x20}
    alert_rule_test:
      - {alertname: TerraceMetaNearlyFull, eval_time: 9m}
      - alertname: TerraceMetaNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace, instance: a}
            exp_annotations:
              summary: The etcd member at a is 85% full.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracemetanearlyfull

  - interval: 1m
    input_series:
      - {series: 'up{job="terrace",instance="a"}', values: 0x10}
      - {series: 'up{job="terrace",instance="b"}', values: 1x10}
      - {series: 'up{job="other",instance="c"}', values: 0x10}
    alert_rule_test:
      - {alertname: TerraceNodeDown, eval_time: 2m}
      - alertname: TerraceNodeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace, instance: a}
            exp_annotations:
              summary: The node at a cannot be scraped.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracenodedown

  - interval: 1m
    input_series:
      - {series: 'terrace_cluster_stranded_partitions{job="terrace",instance="a"}', values: 0 4x10}
      - {series: 'terrace_cluster_stranded_partitions{job="terrace",instance="b"}', values: 0 4x10}
    alert_rule_test:
      - {alertname: TerracePartitionsStranded, eval_time: 3m}
      - alertname: TerracePartitionsStranded
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: terrace}
            exp_annotations:
              summary: 4 partitions have no broker.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracepartitionsstranded

  - interval: 1m
    input_series:
      - {series: 'terrace_certs_expiry_timestamp_seconds{job="terrace",instance="a",file="tls.crt"}', values: 1000000x70}
      - {series: 'terrace_certs_expiry_timestamp_seconds{job="terrace",instance="a",file="ca.crt"}', values: 1300000x70}
    alert_rule_test:
      - {alertname: TerraceCertificateExpiring, eval_time: 59m}
      - alertname: TerraceCertificateExpiring
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, job: terrace, instance: a, file: tls.crt}
            exp_annotations:
              summary: tls.crt at a expires within 14 days.
              runbook_url: https://github.com/terrace/terrace/blob/main/docs/alerts.md#terracecertificateexpiring
