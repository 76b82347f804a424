apiVersion: 1
providers:
  - name: terrace
    type: file
    options: {path: /etc/grafana/dashboards}
