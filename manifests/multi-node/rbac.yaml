# Lets sft and grpo launch a TrainJob, follow its Pods and delete it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: turncredit-trainjobs
rules:
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: turncredit-trainjobs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: turncredit-trainjobs}
subjects:
  - {kind: ServiceAccount, name: turncredit}
  # Kubeflow's own accounts for runs: standalone, and in a Profile.
  - {kind: ServiceAccount, name: pipeline-runner}
  - {kind: ServiceAccount, name: default-editor}
