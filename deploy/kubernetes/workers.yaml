apiVersion: apps/v1
kind: Deployment
metadata: {name: screen}
spec:
  replicas: 2
  selector:
    matchLabels: {app: screen}
  template:
    metadata:
      labels: {app: screen}
    spec:
      containers:
        - name: earwitness
          image: earwitness
          args: [worker, screen, --http, "0.0.0.0:8080"]
          envFrom:
            - secretRef: {name: screen}
          resources:
            requests: {cpu: 1, memory: 384Mi}
            limits: {memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: track}
spec:
  replicas: 2
  selector:
    matchLabels: {app: track}
  template:
    metadata:
      labels: {app: track}
    spec:
      containers:
        - name: earwitness
          image: earwitness
          args: [worker, track, --http, "0.0.0.0:8080"]
          envFrom:
            - secretRef: {name: track}
          resources:
            requests: {cpu: 250m, memory: 192Mi}
            limits: {memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: investigate}
spec:
  replicas: 2
  selector:
    matchLabels: {app: investigate}
  template:
    metadata:
      labels: {app: investigate}
    spec:
      containers:
        - name: earwitness
          image: earwitness
          args: [worker, investigate, --http, "0.0.0.0:8080"]
          envFrom:
            - secretRef: {name: investigate}
          resources:
            requests: {cpu: 1, memory: 512Mi}
            limits: {memory: 2Gi}
