global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: regimes
    authorization:
      # A key with the role `read`: regimes keys create prometheus
      credentials_file: /run/secrets/regimes_key
    static_configs:
      - targets: [api:8000]
