# For the Compose file.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: muster-coordinator
    static_configs:
      - targets: ["coordinator:7480"]
  # Docker's DNS answers a service's name with the address of each of its containers.
  - job_name: muster-worker
    dns_sd_configs:
      - { names: [worker], type: A, port: 7481, refresh_interval: 5s }
