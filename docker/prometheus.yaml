global:
  scrape_interval: 5s

scrape_configs:
  - job_name: tailrace
    static_configs:
      - targets: ["tailrace:5580"]
    basic_auth:
      username: tailrace
      password_file: /run/secrets/tailrace_password
