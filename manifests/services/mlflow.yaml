apiVersion: apps/v1
kind: Deployment
metadata:
  name: turncredit-mlflow
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: turncredit-mlflow}
  template:
    metadata:
      labels: *labels
      annotations: {sidecar.istio.io/inject: "false"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: create-bucket
          image: turncredit-mlflow:0.2.0
          command:
            - python
            - -c
            - |
              import boto3
              s3 = boto3.client("s3")
              if all(bucket["Name"] != "turncredit" for bucket in s3.list_buckets().get("Buckets", [])):
                  s3.create_bucket(Bucket="turncredit")
          env: &env
            - {name: AWS_ENDPOINT_URL, value: "http://turncredit-s3:8333"}
            - {name: AWS_DEFAULT_REGION, value: us-east-1}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: turncredit-credentials, key: AWS_ACCESS_KEY_ID}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: turncredit-credentials, key: AWS_SECRET_ACCESS_KEY}}
          securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      containers:
        - name: mlflow
          image: turncredit-mlflow:0.2.0
          # Clients send models straight to S3, since they are too large to pass through the server.
          args:
            - server
            - --host=0.0.0.0
            - --workers=1
            - --allowed-hosts=turncredit-mlflow:*,localhost:*,127.0.0.1:*
            - --backend-store-uri=sqlite:////data/mlflow.db
            - --no-serve-artifacts
            - --default-artifact-root=s3://turncredit/mlflow
          env: *env
          ports: [{containerPort: 5000}]
          readinessProbe: {httpGet: {path: /health, port: 5000}, periodSeconds: 2}
          resources: {requests: {cpu: 100m, memory: 1Gi}}
          securityContext: *restricted
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: turncredit-mlflow}}]
---
apiVersion: v1
kind: Service
metadata:
  name: turncredit-mlflow
spec:
  selector: {app.kubernetes.io/name: turncredit-mlflow}
  ports: [{name: http, port: 5000}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: turncredit-mlflow
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
