# For the Compose profile `monitoring`.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tamis
    dns_sd_configs:  # one target for each container
      - {names: [tamis], type: A, port: 8000, refresh_interval: 5s}
