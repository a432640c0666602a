apiVersion: 1
providers:
  - name: regimes
    type: file
    options:
      path: /etc/grafana/dashboards
