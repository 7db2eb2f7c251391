# TAILRACE_PASSWORD=choose-one docker compose -f docker/compose.yaml up --build
name: tailrace

x-tailrace: &tailrace
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped

services:
  tailrace:
    <<: *tailrace
    environment:
      TAILRACE_PASSWORD: ${TAILRACE_PASSWORD:?choose a password}
      TAILRACE_INIT: /etc/tailrace/demo.sql
      TAILRACE_HTTP_HOSTS: tailrace
      TAILRACE_MEMORY_LIMIT: 2GB
    ports:
      - 127.0.0.1:5433:5433
      - 127.0.0.1:5533:5533
      - 127.0.0.1:5534:5534
      - 127.0.0.1:5580:5580
    volumes:
      - data:/data
      - ./demo.sql:/etc/tailrace/demo.sql:ro
    stop_grace_period: 130s

  feed:
    <<: *tailrace
    command: feed
    environment:
      TAILRACE_HOST: tailrace
      TAILRACE_PASSWORD: ${TAILRACE_PASSWORD}
    healthcheck:
      disable: true
    depends_on:
      tailrace:
        condition: service_healthy

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
    secrets:
      - tailrace_password

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${TAILRACE_PASSWORD}
      TAILRACE_PASSWORD: ${TAILRACE_PASSWORD}
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/tailrace.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/tailrace.yaml:ro
      - ./grafana/tailrace.json:/etc/grafana/dashboards/tailrace.json:ro

volumes:
  data:

secrets:
  tailrace_password:
    environment: TAILRACE_PASSWORD
