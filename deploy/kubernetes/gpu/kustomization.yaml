# Gives each screen and investigate pod a GPU.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: screen|investigate}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/image, value: earwitness-gpu}
      - {op: add, path: /spec/template/spec/containers/0/envFrom/-, value: {configMapRef: {name: gpu}}}
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value:
          requests: {cpu: 2, memory: 4Gi}
          limits: {memory: 8Gi, nvidia.com/gpu: 1}
      - op: add
        path: /spec/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      # A spare pod would wait for ever for a spare GPU.
      - {op: add, path: /spec/strategy, value: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}}
