apiVersion: apps/v1
kind: Deployment
metadata: {name: console}
spec:
  replicas: 2
  selector:
    matchLabels: {app: console}
  template:
    metadata:
      labels: {app: console}
    spec:
      containers:
        - name: earwitness
          image: earwitness
          args: [console, --http, "0.0.0.0:8080"]
          envFrom:
            - secretRef: {name: console}
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {memory: 2Gi}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata:
  name: console
  labels: {app: console}
spec:
  selector: {app: console}
  ports:
    - {name: http, port: 8080, targetPort: http}
