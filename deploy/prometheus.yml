global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: yoto
    authorization: {credentials_file: /secrets/predict}
    static_configs:
      - targets: ["api:8000", "inference:8001"]
