apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - settings.yaml
  - rbac.yaml
  - network-policy.yaml
  - pipeline-grpo.yaml
  - pipeline-turnsight.yaml
  - pipeline-tcpo.yaml
  - pipeline-taco.yaml
  - pipeline-critical-state.yaml
  - pipeline-toolanchor.yaml
  - pipeline-study.yaml
  - pipeline-advise.yaml
