# For a Kubeflow that keeps pipelines in its database, and so has no Pipeline objects. Upload pipelines/*.yaml instead.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {group: pipelines.kubeflow.org}
    patch: |
      $patch: delete
      apiVersion: pipelines.kubeflow.org/v2beta1
      kind: Pipeline
      metadata: {name: any}
