# Every stage gets each key as an environment variable. Credentials belong in the Secret turncredit-credentials.
apiVersion: v1
kind: ConfigMap
metadata:
  name: turncredit-settings
data:
  TURNCREDIT_KEEP_CHECKPOINT_DAYS: "30"
  TURNCREDIT_GPUS_PER_NODE: "8"
  TURNCREDIT_GPU_STAGE_CPUS: "4"
  TURNCREDIT_GPU_TOLERATIONS: '[{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]'
