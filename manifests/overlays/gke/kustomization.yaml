# A100 40 GB pools on GKE. For 80 GB, the accelerator is nvidia-a100-80gb.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
configMapGenerator:
  - name: turncredit-settings
    behavior: merge
    literals:
      - 'TURNCREDIT_GPU_SELECTOR={"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"}'
