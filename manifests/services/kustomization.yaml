# An S3 store and an MLflow server, for a team that has neither. Each is one replica on one volume, and MLflow has no
# login. Both take their keys from the Secret turncredit-credentials.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [s3.yaml, mlflow.yaml, network-policy.yaml]
configMapGenerator:
  - name: turncredit-settings
    behavior: merge
    literals:
      - TURNCREDIT_STORE=s3://turncredit
      - AWS_ENDPOINT_URL=http://turncredit-s3:8333
      - AWS_DEFAULT_REGION=us-east-1
      - MLFLOW_TRACKING_URI=http://turncredit-mlflow:5000
      - TURNCREDIT_MLFLOW_URL=http://localhost:5000
