# One replica, since each would read the same feeds, folders and NATS audio. For calls alone, run as many as you like.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ingest}
spec:
  replicas: 1
  selector:
    matchLabels: {app: ingest}
  template:
    metadata:
      labels: {app: ingest}
    spec:
      containers:
        - name: earwitness
          image: earwitness
          args: [ingest, --http, "0.0.0.0:8080"]
          envFrom:
            - secretRef: {name: ingest}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata:
  name: ingest
  labels: {app: ingest}
spec:
  selector: {app: ingest}
  ports:
    - {name: http, port: 8080, targetPort: http}
