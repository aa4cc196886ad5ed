# What all of Earwitness's own pods share.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: earwitness
          ports:
            - {name: http, containerPort: 8080}
          env:
            - {name: EARWITNESS_CONFIG, value: /etc/earwitness/earwitness.yaml}
            - {name: EARWITNESS_NATS_URL, value: "tls://nats-0.nats:4222,tls://nats-1.nats:4222,tls://nats-2.nats:4222"}
            - {name: EARWITNESS_NATS_TLS_CA, value: /etc/earwitness/ca.pem}
            - {name: EARWITNESS_NATS_REPLICAS, value: "3"}
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
            failureThreshold: 90
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/earwitness, readOnly: true}
            - {name: state, mountPath: /var/lib/earwitness}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: settings}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
