# In this folder: sh make-secrets.sh secrets && kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: earwitness

resources:
  - kubernetes/namespace.yaml
  - kubernetes/nats.yaml
  - kubernetes/workers.yaml
  - kubernetes/ingest.yaml
  - kubernetes/console.yaml

# components:
#   - kubernetes/autoscaling # needs KEDA and the Prometheus operator
#   - kubernetes/gpu # needs NVIDIA's device plugin

# Where you pushed the images
images:
  - {name: earwitness, newName: earwitness, newTag: 0.2.0}
  - {name: earwitness-gpu, newName: earwitness-gpu, newTag: 0.2.0}

patches:
  - path: kubernetes/every-pod.yaml
    target: {kind: Deployment}
  - path: kubernetes/every-worker.yaml
    target: {kind: Deployment, name: screen|track|investigate}

configMapGenerator:
  - {name: settings, files: [earwitness.yaml, secrets/ca.pem]}
  - {name: gpu, envs: [gpu.env]}
  - {name: nats, files: [nats/server.conf, nats/cluster.conf, nats/roles.conf]}

secretGenerator:
  - {name: nats-tls, files: [secrets/ca.pem, secrets/server.pem, secrets/server-key.pem]}
  - {name: nats, envs: [secrets/nats.env]}
  - {name: screen, envs: [secrets/screen.env]}
  - {name: track, envs: [secrets/track.env]}
  - {name: investigate, envs: [secrets/investigate.env]}
  - {name: ingest, envs: [secrets/ingest.env]}
  - {name: console, envs: [secrets/console.env]}
  - {name: metrics, files: [secrets/console-token], options: {disableNameSuffixHash: true}}
