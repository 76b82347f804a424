global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: terrace
    static_configs:
      - targets: ["terrace-1:9680", "terrace-2:9680", "terrace-3:9680"]
