# A100 40 GB node groups on EKS. For 80 GB, the instance type is p4de.24xlarge.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
configMapGenerator:
  - name: turncredit-settings
    behavior: merge
    literals:
      - 'TURNCREDIT_GPU_SELECTOR={"node.kubernetes.io/instance-type": "p4d.24xlarge"}'
