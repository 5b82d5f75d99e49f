"""Kubeflow components, pipelines and the local runner."""
