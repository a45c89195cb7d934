global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tensord
    static_configs:
      - targets: ["127.0.0.1:7471"]
