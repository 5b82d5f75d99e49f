# Any cluster. Label the pool first: kubectl label node NODE pool=a100
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
configMapGenerator:
  - name: turncredit-settings
    behavior: merge
    literals:
      - 'TURNCREDIT_GPU_SELECTOR={"pool": "a100"}'
