# For a console on this machine. Each console reports the whole system, so workers need no scraping.
rule_files: [rules.yaml]
scrape_configs:
  - job_name: earwitness
    scrape_interval: 15s
    authorization:
      credentials_file: ../secrets/console-token
    static_configs:
      - targets: ["127.0.0.1:8080"]
