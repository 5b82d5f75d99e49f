# An account for the stages' Pods, to hang a workload identity on. These rights are for Kubeflow's driver and
# launcher, and Argo's executor, which run under the same account. The multi-node component has those for a TrainJob.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: turncredit
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: turncredit
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kfp-launcher], verbs: [get]}
  # The keys to Kubeflow's own artifact store. Change the name if kfp-launcher gives another.
  - {apiGroups: [""], resources: [secrets], resourceNames: [mlpipeline-minio-artifact], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [argoproj.io], resources: [workflows], verbs: [get]}
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: turncredit
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: turncredit}
subjects:
  - {kind: ServiceAccount, name: turncredit}
