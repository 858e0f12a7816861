global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: streamfit
    static_configs:
      - targets: ["streamfit:8000"]
    # If streamfit has a token:
    # authorization:
    #   credentials_file: /run/secrets/streamfit-token
