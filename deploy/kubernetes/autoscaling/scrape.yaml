# Each console reports the whole system.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: console}
spec:
  selector:
    matchLabels: {app: console}
  endpoints:
    - port: http
      interval: 5s
      authorization:
        credentials: {name: metrics, key: console-token}
