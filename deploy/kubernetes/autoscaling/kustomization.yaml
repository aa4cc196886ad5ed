# Scales each kind of worker on the messages that wait for it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scalers.yaml, scrape.yaml]
patches:
  # Or each apply would undo the scaling.
  - target: {kind: Deployment, name: screen|track|investigate}
    patch: |
      - {op: remove, path: /spec/replicas}
  - target: {kind: ScaledObject}
    patch: |
      # Your Prometheus
      - {op: add, path: /spec/triggers/0/metadata/serverAddress, value: "http://prometheus-operated.monitoring:9090"}
      # Workers that keep up leave no lag, which does not mean that fewer would do. So they leave one at a time.
      - op: add
        path: /spec/advanced
        value:
          horizontalPodAutoscalerConfig:
            behavior:
              scaleDown:
                stabilizationWindowSeconds: 900
                policies: [{type: Pods, value: 1, periodSeconds: 900}]
