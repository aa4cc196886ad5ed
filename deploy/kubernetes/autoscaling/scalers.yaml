apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: screen}
spec:
  scaleTargetRef: {name: screen}
  minReplicaCount: 2
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        query: max(earwitness_queue_messages{queue="screen"})
        threshold: "50" # clips for each worker; a stream makes one a second
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: track}
spec:
  scaleTargetRef: {name: track}
  minReplicaCount: 2
  maxReplicaCount: 16 # one for each partition
  triggers:
    - type: prometheus
      metadata:
        query: max(earwitness_queue_messages{queue="track"})
        threshold: "200" # scores for each worker
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: investigate}
spec:
  scaleTargetRef: {name: investigate}
  minReplicaCount: 2
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        query: max(earwitness_queue_messages{queue="investigate"})
        threshold: "4" # escalations for each worker
