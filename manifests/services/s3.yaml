apiVersion: apps/v1
kind: Deployment
metadata:
  name: turncredit-s3
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: turncredit-s3}
  template:
    metadata:
      labels: *labels
      annotations: {sidecar.istio.io/inject: "false"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: s3
          image: chrislusf/seaweedfs:4.18
          command: [/usr/bin/weed]
          # Only the S3 port asks for keys, so the others stay on the loopback address.
          args:
            - server
            - -dir=/data
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -master.telemetry=false
            - -master.volumeSizeLimitMB=1024
            - -volume.max=0
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port.iceberg=0
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: turncredit-credentials, key: AWS_ACCESS_KEY_ID}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: turncredit-credentials, key: AWS_SECRET_ACCESS_KEY}}
          ports: [{containerPort: 8333}]
          readinessProbe: {tcpSocket: {port: 8333}, periodSeconds: 2}
          resources: {requests: {cpu: 100m, memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: turncredit-s3}}]
---
apiVersion: v1
kind: Service
metadata:
  name: turncredit-s3
spec:
  selector: {app.kubernetes.io/name: turncredit-s3}
  ports: [{name: http, port: 8333}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: turncredit-s3
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 500Gi}
