# For training on several nodes, or from a Kueue queue. It needs Kubeflow Trainer.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - network-policy.yaml
