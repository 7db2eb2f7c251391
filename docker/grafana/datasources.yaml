apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 5s
  - name: Tailrace
    uid: tailrace
    type: grafana-postgresql-datasource
    url: tailrace:5433
    user: tailrace
    jsonData:
      database: tailrace
      sslmode: disable
      postgresVersion: 1500
    secureJsonData:
      password: $TAILRACE_PASSWORD
